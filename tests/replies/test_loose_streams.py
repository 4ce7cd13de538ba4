"""However loosely a provider streams, a client of any dialect gets each text and each call once, and whole."""

import copy
import json

import pytest

from shared import sse
from shared.dialects.errors import Refusal
from tests.replies.streams import (
    DONE,
    WHOLE,
    chat,
    chunk,
    fragment,
    mended,
    messages,
    payloads_of,
    reader_of,
    responses,
)
from tests.replies.test_mending import CALL, LS, PWD, choice_of
from tests.translate.rig import assemble, relay

TARGETS = {"chat": "deepseek", "messages": "anthropic", "responses": "openai:gpt-6.3-astra"}
RUN_LS = ("run", json.loads(LS))
RUN_PWD = ("run", json.loads(PWD))
START, *_, STOPPING, STOPPED = messages(calls=True)
CREATED, *TEXT_ITEM, _ = responses()
OTHER_CALL = CALL | {"id": "fc_2", "call_id": "b", "arguments": PWD}


def block(index, arguments=LS, **opening):
    start, *rest = messages([arguments[:5], arguments[5:]] if arguments else [], calls=True)[1:-2]
    start["content_block"] |= opening
    return [payload | {"index": index} for payload in (start, *rest)]


def message(*blocks):
    return [START, *(payload for each in blocks for payload in each), STOPPING, STOPPED]


def item(index, call=CALL, done=None):
    at = {} if index is None else {"output_index": index}
    return [
        {"type": "response.output_item.added", **at, "item": call | {"arguments": ""}},
        {"type": "response.function_call_arguments.delta", **at, "delta": call["arguments"]},
        {"type": "response.output_item.done", **at, "item": done or call},
    ]


def response(*payloads, output=()):
    return [CREATED, *payloads, {"type": "response.completed", "response": WHOLE["responses"] | {"output": [*output]}}]


def streamed(client, dialect, stream):
    events = mended(dialect, copy.deepcopy(stream), translated=client != dialect)
    events = events if client == dialect else relay(client, TARGETS[dialect], events)[1]
    return sse.Reader().feed(b"".join(event.encode() for event in events))


def received(client, events):
    """The text and the calls, as that dialect's clients gather them."""
    if client == "chat":
        said = choice_of(events).message
        calls = [(call.function.name, json.loads(call.function.arguments)) for call in said.tool_calls or ()]
        return ([said.content] if said.content else []) + calls
    if client == "messages":
        return [each.get("text") or (each["name"], each["input"]) for each in assemble(events)["content"]]
    payloads = payloads_of(events)
    added, done = ([p for p in payloads if p["type"] == f"response.output_item.{step}"] for step in ("added", "done"))
    items = [payload["item"] for payload in done]
    assert [p["output_index"] for p in added] == [p["output_index"] for p in done] == list(range(len(items)))
    assert (payloads[0]["type"], payloads[-1]["response"]["output"]) == ("response.created", items)
    return [(i["name"], json.loads(i["arguments"])) if "name" in i else i["content"][0]["text"] for i in items]


BLANK = CALL | {"arguments": ""}
CASES = {
    "chat": {
        "a name in pieces": (chat(fragment("", "a", "r"), fragment("", None, "un"), fragment(LS)), [RUN_LS]),
        "a late name": (chat(fragment("", "a"), fragment(LS, None, "run")), [RUN_LS]),
        "a name after the arguments": (chat(fragment(LS, "a"), fragment("", None, "run")), [RUN_LS]),
        "null for no arguments": (chat(fragment("null", "a", "run")), [("run", {})]),
        "the word null for no finish": (
            [chunk(fragment(LS[:5], "a", "run"), "null"), *chat(fragment(LS[5:]))[1:]],
            [RUN_LS],
        ),
        "calls only in a last message": (
            [*chat()[:2], {"choices": [{"message": fragment(LS, "a", "run"), "finish_reason": "tool_calls"}]}, DONE],
            ["Fine.", RUN_LS],
        ),
        "pings as data": ([b"data: null\n\n", b"data: : keep-alive\n\n", *chat()], ["Fine."]),
    },
    "messages": {
        "restated": (message(block(0), block(1, LS.replace(" ", "")), block(2, PWD, id="b")), [RUN_LS, RUN_PWD]),
        "restated at its index": (message(block(0), block(0)), [RUN_LS]),
        "restated whole": (message(block(0), block(1, "", input=json.loads(LS))), [RUN_LS]),
        "opened twice": (message(block(0)[:1], block(0)), [RUN_LS]),
        "closed twice": (message(block(0), block(0)[-1:]), [RUN_LS]),
        "one id": (message(block(0), block(1, PWD)), [RUN_LS, RUN_PWD]),
        "one index": (message(messages()[1:4], block(0)), ["Fine.", RUN_LS]),
        "counted from 1": (message(block(1)), [RUN_LS]),
        "interleaved": (message(*zip(block(0), block(1, PWD, id="b"), strict=True)), [RUN_LS, RUN_PWD]),
        "usage with no delta": ([*messages()[:-1], {"type": "message_delta", "usage": {}}, STOPPED], ["Fine."]),
    },
    "responses": {
        "restated": (response(*item(0), *item(1, CALL | {"arguments": LS.replace(" ", "")})), [RUN_LS]),
        "restated at its index": (response(*item(0), *item(0), output=[CALL, CALL]), [RUN_LS]),
        "one index": (response(*item(0), *item(0, OTHER_CALL)), [RUN_LS, RUN_PWD]),
        "no index": (response(*item(None), *item(None, OTHER_CALL)), [RUN_LS, RUN_PWD]),
        "counted from 1": (response(*item(1), output=[CALL]), [RUN_LS]),
        "arguments only in deltas": (response(*item(0, done=BLANK), output=[BLANK]), [RUN_LS]),
        "a call that is never done": (response(*item(0)[:2]), [RUN_LS]),
        "a text that is never done": (response(*TEXT_ITEM[:2], TEXT_ITEM[1]), ["Fine.Fine."]),
        "a text that is done twice": (response(*TEXT_ITEM, TEXT_ITEM[2]), ["Fine."]),
        "only deltas": (response(TEXT_ITEM[1])[1:], ["Fine."]),
    },
}


@pytest.mark.parametrize(("dialect", "case"), [(dialect, case) for dialect in CASES for case in CASES[dialect]])
def test_every_client_gets_what_was_meant(dialect, case):
    stream, meant = CASES[dialect][case]

    got = {client: received(client, streamed(client, dialect, stream)) for client in TARGETS}

    assert got == dict.fromkeys(TARGETS, meant)


def test_two_calls_of_a_messages_stream_never_share_an_id():
    first, second = assemble(streamed("messages", "messages", message(block(0), block(1, PWD))))["content"]

    assert first["id"] == "a" != second["id"]


def test_input_that_opens_a_block_is_also_given_as_a_delta():
    payloads = payloads_of(mended("messages", message(block(0, "", input=json.loads(LS)))))

    assert json.loads(payloads[2]["delta"]["partial_json"]) == json.loads(LS)


@pytest.mark.parametrize("client", ["messages", "responses"])
def test_a_call_in_chats_old_form_is_translated(client):
    stream = chat({"function_call": {"name": "run"}}, {"function_call": {"arguments": LS}}, finish="function_call")

    assert received(client, streamed(client, "chat", stream)) == [RUN_LS]


def test_a_call_in_the_opening_message_is_translated():
    content = [block(0, input=json.loads(LS))[0]["content_block"]]
    stream = [START | {"message": START["message"] | {"content": content}}, STOPPING, STOPPED]

    assert received("chat", streamed("chat", "messages", stream)) == [RUN_LS]


def test_a_call_that_claudes_limit_cut_does_not_look_whole_to_a_chat_client():
    [call] = choice_of(streamed("chat", "messages", messages([], calls=True, stop="max_tokens"))).message.tool_calls
    body = WHOLE["messages"] | {"content": [block(0)[0]["content_block"]], "stop_reason": "max_tokens"}

    assert call.function.arguments == ""
    assert reader_of("messages", translated=True).read_body(json.dumps(body).encode())["content"] == []


@pytest.mark.parametrize(
    ("dialect", "stream"),
    [
        ("chat", [chunk({"content": "Fi"}, "null")]),
        ("messages", messages(stop="error")),
        ("messages", [*messages()[:3], START | {"message": {"id": "another"}}, *messages()[1:]]),
        ("responses", response(*item(0, CALL | {"arguments": LS[:5]})[:2])),
    ],
)
def test_a_reply_that_only_seems_to_end_well_is_an_error(dialect, stream):
    with pytest.raises(Refusal):
        mended(dialect, stream)


def test_a_call_still_in_progress_when_the_limit_came_is_never_done():
    patch = {"type": "custom_tool_call", "call_id": "a", "name": "patch", "input": "*** Be", "status": "in_progress"}
    created, added, *_, ending = responses(patch, "incomplete")

    assert [event.name for event in mended("responses", [created, added, ending])][2:] == ["response.incomplete"]
