"""What is particular to Responses, as a client's dialect and as a target's."""

import re

import pytest

from kedge.simulator import prefixes
from shared import sse, wire
from shared.dialects import CHAT, MESSAGES, RESPONSES
from shared.dialects.errors import Refusal
from tests.translate.rig import FUNCTION, IMAGE, TOOL, answer, assemble, assistant, relay, result, row, sent, use, user
from workers.pipeline.history.request import Request
from workers.pipeline.translate import Ineligible, Reply, dialect_for, translate
from workers.pipeline.translate.responses_to_messages.tools import flat_name

GO = {"role": "user", "content": "Go."}
PICTURE = {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}
SEARCH = {"type": "tool_search", "execution": "client", "parameters": {"type": "object"}}
GPT = "openai:gpt-6.3-astra"


def asked(items, **fields):
    return Request.of(RESPONSES, {"model": "asked", "input": items, **fields})


def given(target, items, **fields):
    return wire.loads(translate(asked(items, **fields), row(target), "m", "", {}).request.encode())


def called(call_id):
    return {"type": "function_call", "call_id": call_id, "name": "read", "arguments": "{}"}


def output(call_id, content="ok"):
    return {"type": "function_call_output", "call_id": call_id, "output": content}


def outline(body):
    return [(turn["role"], [block["type"] for block in turn["content"]]) for turn in body["messages"]]


def test_results_follow_their_calls_whatever_stands_between():
    items = [GO, called("a"), {"role": "assistant", "content": "And."}, called("b"), output("b")]
    items += [{"role": "developer", "content": "Approved."}, output("a", [PICTURE])]
    body = given("anthropic", items)
    assert outline(body)[1:] == [
        ("assistant", ["tool_use", "text", "tool_use"]),
        ("user", ["tool_result", "tool_result"]),
        ("user", ["text"]),
    ]
    assert body["messages"][2]["content"][1]["content"] == [IMAGE]
    assert "system" not in body


def test_flat_names_are_valid_and_never_collide():
    pairs = [("a__b", "c"), ("a", "b__c"), (None, "a__b__c"), ("x" * 90 + "1", "f"), ("x" * 90 + "2", "f"), ("é.", "f")]
    names = {flat_name(*pair) for pair in pairs}
    assert len(names) == len(pairs)
    assert all(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) for name in names)
    assert flat_name("functions", "exec") == flat_name(None, "exec") == "exec"


def test_a_tool_search_is_a_function_and_what_it_finds_is_offered():
    found = [
        {"type": "namespace", "name": "db", "description": "Tables.", "tools": [{"type": "custom", "name": "sql"}]}
    ]
    search = {"call_id": "a", "execution": "client"}
    items = [GO, {"type": "tool_search_call", "arguments": {}, **search}]
    body = given("minimax", [*items, {"type": "tool_search_output", "tools": found, **search}], tools=[SEARCH])
    assert [tool["name"] for tool in body["tools"]] == ["tool_search", flat_name("db", "sql")]
    assert "Tables." in body["tools"][1]["description"]
    assert flat_name("db", "sql") in body["messages"][-1]["content"][0]["content"]


def test_what_a_search_finds_leaves_the_head_of_claudes_prompt_as_it_was():
    found = [{"type": "namespace", "name": "db", "tools": [{"type": "custom", "name": "sql"}]}]
    search = {"call_id": "a", "execution": "client"}
    items = [GO, {"type": "tool_search_call", "arguments": {}, **search}]
    items.append({"type": "tool_search_output", "tools": found, **search})
    before = prefixes("messages", given("anthropic", [GO], tools=[SEARCH]))
    body = given("anthropic", items, tools=[SEARCH])
    assert prefixes("messages", body)[: len(before)] == before
    assert body["tools"][1]["name"] == flat_name("db", "sql")
    reference = {"type": "tool_reference", "tool_name": flat_name("db", "sql")}
    assert body["messages"][-1]["content"][0]["content"] == [reference]
    assert "defer_loading" not in given("anthropic", items)["tools"][0]


@pytest.mark.parametrize("target", ["anthropic", "compatible"])
@pytest.mark.parametrize(
    ("item", "fields", "named"),
    [
        (GO, {"previous_response_id": "resp_1"}, "previous_response_id"),
        (GO, {"conversation": "conv_1"}, "conversation"),
        (GO, {"background": True}, "background"),
        (GO, {"prompt": {"id": "pmpt_1"}}, "prompt"),
        (GO, {"tools": [{"type": "code_interpreter"}]}, "code_interpreter"),
        (GO, {"tools": [{"type": "web_search"}], "tool_choice": {"type": "web_search"}}, "tool_choice"),
        (GO, {"tools": [{"type": "web_search"}], "tool_choice": "required"}, "tool_choice"),
        ({"id": "msg_1"}, {}, r"input\[1\] has the type item_reference"),
        ({"type": "compaction", "encrypted_content": "gAAAA"}, {}, "compaction"),
        ({"role": "user", "content": [{"type": "input_image", "file_id": "file-1"}]}, {}, "file_id"),
    ],
)
def test_what_only_a_responses_provider_can_do_is_refused_by_name(target, item, fields, named):
    with pytest.raises(Ineligible, match=named):
        given(target, [GO, item], **fields)


@pytest.mark.parametrize("item", [{"type": "function_call"}, {"role": "robot", "content": "x"}, {"type": 7}])
def test_a_malformed_item_is_a_400_that_says_where(item):
    with pytest.raises(Refusal, match=r"input\[1\] is malformed"):
        given("anthropic", [GO, item])


@pytest.mark.parametrize("sealed", ["gAAAAforeign", "kedge1:not base64", "kedge1:W10=", None])
def test_reasoning_that_is_not_the_targets_is_left_out(sealed):
    reasoning = {"type": "reasoning", "summary": [], "encrypted_content": sealed}
    assert outline(given("anthropic", [GO, reasoning, called("a"), output("a")]))[1] == ("assistant", ["tool_use"])


def test_settings_reach_a_chat_server_under_its_names():
    form = {"name": "out", "schema": {"type": "object"}, "strict": True}
    fields = {"max_output_tokens": 99, "text": {"format": {"type": "json_schema", **form}}, "instructions": "Be brief."}
    assert given("compatible", "Go.", tools=[], tool_choice="auto", parallel_tool_calls=False, **fields) == {
        "model": "m",
        "messages": [{"role": "system", "content": "Be brief."}, GO],
        "max_tokens": 99,
        "response_format": {"type": "json_schema", "json_schema": form},
    }


def messages_events(blocks, stop):
    yield {"type": "message_start", "message": {"id": "msg_1", "usage": {"input_tokens": 1}}}
    for index, (block, arguments) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        delta = {"type": "input_json_delta", "partial_json": arguments}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 2}}
    yield {"type": "message_stop"}


@pytest.mark.parametrize("cut", ['{"path": "a', ""])
def test_a_call_that_was_cut_off_is_never_finished(cut):
    reply = Reply(asked([GO]), row("anthropic"), "m")
    events = messages_events([(use("a"), ""), (use("b"), cut)], "max_tokens")
    payloads = [wire.loads(out.data) for event in events for out in reply.feed(sse.named(event))]
    done = [payload["item"] for payload in payloads if payload["type"] == "response.output_item.done"]
    assert [(item["call_id"], item["arguments"]) for item in done] == [("a", "{}")]
    assert payloads[-1]["type"] == "response.incomplete"
    assert payloads[-1]["response"]["incomplete_details"] == {"reason": "max_output_tokens"}


def test_a_whole_reply_leaves_out_the_call_that_was_cut_off():
    body = {"id": "msg_1", "content": [use("a", n=1), use("b")], "stop_reason": "max_tokens"}
    response = Reply(asked([GO]), row("anthropic"), "m").whole(body)
    assert [(item["call_id"], item["arguments"]) for item in response["output"]] == [("a", '{"n":1}')]


def test_a_results_image_stays_in_the_result():
    body = sent("messages", GPT, [user("Go."), assistant(use("a")), user(result("a", [IMAGE]))], tools=[TOOL])
    assert body["input"][-1] == output("a", [PICTURE | {"detail": "auto"}])
    assert body["tools"][0]["strict"] is False


def test_a_chat_clients_custom_tool_and_strictness_are_kept():
    grammar = {"syntax": "lark", "definition": "start: x"}
    custom = {"type": "custom", "custom": {"name": "sql", "format": {"type": "grammar", "grammar": grammar}}}
    strict = {"type": "function", "function": FUNCTION["function"] | {"strict": True}}
    call = {"id": "a", "type": "custom", "custom": {"name": "sql", "input": "select 1"}}
    body = sent("chat", GPT, [GO, {"role": "assistant", "tool_calls": [call]}, answer("a")], tools=[custom, strict])
    assert body["tools"][0] == {"type": "custom", "name": "sql", "format": {"type": "grammar", **grammar}}
    assert body["tools"][1]["strict"] is True
    assert [item["type"] for item in body["input"][1:]] == ["custom_tool_call", "custom_tool_call_output"]


def said(words, phase):
    return {"type": "message", "role": "assistant", "phase": phase, "content": [{"type": "output_text", "text": words}]}


def ended(items, kind="completed", **fields):
    response = {"id": "resp_1", "status": kind, "output": items, **fields}
    return [sse.named({"type": f"response.{name}", "response": response}) for name in ("created", kind)]


def test_several_texts_go_back_apart_each_with_its_phase():
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "gAAAA"}
    items = [thought, said("One.", "commentary"), called("a"), said("Two.", "final_answer")]
    reply, events = relay("messages", GPT, ended([*items, thought]))
    history = [user("Go."), {"role": "assistant", "content": assemble(events)["content"]}, user(result("a"))]
    assert sent("messages", GPT, history, kept={1: reply.kept})["input"][1:-1] == items


@pytest.mark.parametrize(("reason", "stop"), [("max_output_tokens", "max_tokens"), ("content_filter", "refusal")])
def test_an_incomplete_response_says_why(reason, stop):
    _, events = relay("messages", GPT, ended([said("One", None)], "incomplete", incomplete_details={"reason": reason}))
    assert assemble(events)["stop_reason"] == stop


def test_a_client_that_asks_for_a_summary_is_shown_claudes_thinking():
    body = given("anthropic", [GO], reasoning={"effort": "high", "summary": "auto"})
    assert (body["thinking"], body["output_config"]) == (
        {"type": "adaptive", "display": "summarized"},
        {"effort": "high"},
    )


def test_an_update_adds_its_tools_and_is_named_for_what_else_it_may_hold():
    update = {"type": "configuration_update", "tools": {"add": [{"type": "function", "name": "wait"}]}}
    translated = translate(asked([GO, update]), row("anthropic"), "m", "", {})
    assert [tool["name"] for tool in translated.request.get("tools")] == ["wait"]
    assert translated.dropped == ("input.configuration_update",)


@pytest.mark.parametrize(("client", "other"), [(MESSAGES, CHAT), (CHAT, MESSAGES)])
def test_a_provider_that_also_speaks_responses_is_still_sent_what_its_cache_holds(client, other):
    provider = row("compatible").model_copy(update={"dialects": {"responses": "/r", other.name: "/o"}})
    assert dialect_for(client, provider) is other
