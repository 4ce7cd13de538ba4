import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from kedge.simulator import Model, replies
from shared import sse, wire
from shared.dialects import CHAT, MESSAGES
from shared.dialects.errors import Refusal
from tests.translate.rig import (
    answer,
    assemble,
    assistant,
    call,
    calling,
    chunks,
    relay,
    request,
    result,
    row,
    sent,
    text,
    use,
    user,
)
from workers.pipeline.history.request import Part
from workers.pipeline.translate import Reply, reply_identity, translate_error

THINKS = {"thinking": {"type": "adaptive"}}
USAGE = {"prompt_tokens": 100, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 80}}


def fragment(index, arguments, call_id=None, **extra):
    opening = {} if call_id is None else call(call_id, arguments)
    return {"tool_calls": [{"index": index, "function": {"arguments": arguments}} | opening | extra]}


def test_interleaved_calls_arrive_one_at_a_time_and_as_they_would_whole():
    deltas = [
        {"content": "\n"},
        {"content": "On it."},
        fragment(0, "", "a"),
        fragment(1, "", "b"),
        fragment(2, "", "c"),
    ]
    deltas += [fragment(0, '{"p":{}'), fragment(1, '{"p":'), fragment(0, ',"q":2}'), fragment(1, "1}")]
    reply, events = relay("messages", "fireworks", chunks(*deltas, finish="tool_calls", usage=USAGE))
    message = assemble(events)
    assert message["content"] == [text("\nOn it."), use("a", p={}, q=2), use("b", p=1), use("c")]
    assert message["stop_reason"] == "tool_use"
    counts = {"input_tokens": 20, "cache_read_input_tokens": 80, "cache_creation_input_tokens": 0, "output_tokens": 7}
    assert message["usage"] == counts
    said = calling(call("a", '{"p":{},"q":2}'), call("b", '{"p":1}'), call("c", "")) | {"content": "\nOn it."}
    whole = relay("messages", "fireworks", [])[0].whole({"choices": [{"message": said}], "usage": USAGE})
    assert (whole["content"], whole["stop_reason"], whole["usage"]) == (message["content"], "tool_use", counts)
    assert reply.identity == reply_identity(Part(message), MESSAGES)


def test_calls_in_sequence_are_not_held_back_and_a_cut_stream_gets_no_stop():
    _, events = relay("messages", "qwen", chunks(fragment(0, '{"n":1.10}', "a"), fragment(1, '{"m', "b"))[:-1])
    assert [wire.loads(event.data)["delta"]["partial_json"] for event in events[2::3]] == ['{"n":1.10}', '{"m']
    assert events[-1].name == "content_block_delta"


def test_a_reused_id_is_new_to_the_client_and_unchanged_to_its_provider():
    history = [user("Go."), assistant(use("call_0")), user(result("call_0"))]
    (block,) = assemble(relay("messages", "vllm", chunks(fragment(0, "{}", "call_0")), history)[1])["content"]
    assert block["id"] != "call_0"
    body = sent("messages", "vllm", [*history, assistant(block), user(result(block["id"]))])
    assert body["messages"][-2:] == [calling(call("call_0")), answer("call_0")]


@pytest.mark.parametrize(
    ("finish", "reason"), [("stop", "end_turn"), ("length", "max_tokens"), ("content_filter", "refusal")]
)
def test_stop_reasons_keep_their_meaning(finish, reason):
    assert assemble(relay("messages", "qwen", chunks({"content": "Hi"}, finish=finish))[1])["stop_reason"] == reason
    whole = relay("chat", "anthropic", [])[0].whole({"content": [], "stop_reason": reason})
    assert whole["choices"][0]["finish_reason"] == finish


def test_a_rows_own_usage_field_counts():
    usage = {"prompt_tokens": 100, "prompt_cache_hit_tokens": 64}
    counts = assemble(relay("messages", "deepseek", chunks(usage=usage))[1])["usage"]
    assert (counts["input_tokens"], counts["cache_read_input_tokens"]) == (36, 64)


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
@pytest.mark.parametrize("asked", [THINKS, {}])
def test_reasoning_returns_to_its_own_provider_only(field, asked):
    reply, events = relay(
        "messages", "vllm", chunks({field: "Let me "}, {field: "see."}, fragment(0, "{}", "a")), **asked
    )
    content = assemble(events)["content"]
    assert content[0]["type"] == ("thinking" if asked else "tool_use")
    kept = {0: wire.loads(wire.dumps(reply.kept))}
    for echoed in (content, content[-1:]):  # A client may drop its thinking.
        turns = sent("messages", "vllm", [assistant(*echoed)], kept)["messages"]
        assert turns == [calling(call("a")) | {field: "Let me see."}]
    assert sent("messages", "sglang", [assistant(*content)])["messages"] == [calling(call("a"))]


def test_gemini_gets_its_signature_back():
    signed = {"extra_content": {"google": {"thought_signature": "real"}}}
    reply, events = relay(
        "messages", "gemini", chunks(fragment(0, "{}", "a", **signed), fragment(1, "{}", "b")), **THINKS
    )
    body = sent("messages", "gemini", [assistant(*assemble(events)["content"])], {0: reply.kept})
    assert body["messages"] == [calling(call("a") | signed, call("b"))]


def test_streamed_reasoning_details_are_put_together():
    provider = row("openrouter").model_copy(update={"dialects": {"chat": "/chat"}})
    item, sealed = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.encrypted", "index": 0, "data": "x"}
    pieces = [item | {"text": "Let me "}, item | {"text": "see."}, item | {"signature": "s"}, sealed]
    reply = Reply(request("messages", [user("Go.")]), provider, "m")
    for event in chunks(*({"reasoning_details": [piece]} for piece in pieces)):
        reply.feed(event)
    details = wire.loads(reply.kept["chat"])["turn"]["reasoning_details"]
    assert details == [item | {"text": "Let me see.", "signature": "s"}, sealed]


def completion(events):
    assert events[-1] == sse.DONE
    state = ChatCompletionStreamState()
    for event in events[:-1]:
        state.handle_chunk(ChatCompletionChunk.model_validate_json(event.data))
    return state.get_final_completion()


@pytest.mark.parametrize("stream", [True, False])
def test_a_chat_client_keeps_claudes_bound_thinking_valid(stream):
    claude, history, kept = Model(binds_thinking=True, minimum=0), [user("Go.")], {}
    for step in range(3):
        body = sent("chat", "anthropic", history, kept, cache_control={"type": "ephemeral"})
        assert sum(block["type"] == "thinking" for turn in body["messages"] for block in turn["content"]) == step
        admission = claude.admit("messages", body, 0)
        claude.commit(admission)
        script = replies.Reply("On it.", [replies.ToolCall("read", {"n": step}), replies.ToolCall("read", {})], "Hm.")
        whole = replies.message(body, script, admission, ping=False)
        events = list(map(sse.named, replies.message_events(body, whole))) if stream else []
        reply, events = relay("chat", "anthropic", events, stream_options={"include_usage": True})
        served = completion(events) if stream else ChatCompletion.model_validate(reply.whole(whole))
        (choice,) = served.choices
        assert (choice.message.content, choice.finish_reason) == ("On it.", "tool_calls")
        assert [made.function.arguments for made in choice.message.tool_calls] == [f'{{"n":{step}}}', "{}"]
        usage, bill = served.usage, admission.bill
        assert (usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens) == (bill.total, bill.read)
        assert bool(bill.read) == bool(step)
        echo = choice.message.model_dump()
        assert reply_identity(Part(echo), CHAT) == reply.identity
        kept[len(history)] = reply.kept
        history = [*history, echo, *(answer(made.id) for made in choice.message.tool_calls)]


def test_thinking_between_texts_goes_back_where_it_stood():
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "EqQB"}
    content = [thought, text("One. "), {"type": "redacted_thinking", "data": "x"}, text("Two."), use("a")]
    reply = relay("chat", "anthropic", [])[0]
    echo = reply.whole({"content": content})["choices"][0]["message"]
    assert sent("chat", "anthropic", [echo], {0: reply.kept})["messages"] == [assistant(*content)]


def test_a_call_with_no_argument_deltas_has_an_empty_object_and_usage_comes_only_if_asked():
    payloads = [{"type": "message_start", "message": {"id": "1", "usage": {"input_tokens": 5}}}, {"type": "ping"}]
    payloads += [{"type": "content_block_start", "index": 0, "content_block": use("a")}]
    payloads += [{"type": "content_block_stop", "index": 0}, {"type": "message_stop"}]
    served = completion(relay("chat", "anthropic", map(sse.named, payloads))[1])
    assert (served.choices[0].message.tool_calls[0].function.arguments, served.usage) == ("{}", None)


def test_an_echo_has_its_replys_identity_and_another_reply_has_not():
    same = [{"content": "Hi there.\n"}, {"content": [text("Hi "), text("there.")], "tool_calls": None}]
    assert len({reply_identity(Part(turn), CHAT) for turn in same}) == 1
    others = [*same, {"content": "Bye."}, calling(call("a")), calling(call("b"))]
    assert len({reply_identity(Part(turn), CHAT) for turn in others}) == 4


@pytest.mark.parametrize(
    ("data", "kind"),
    [
        (b'{"error":{"message":"Slow down","code":429}}', "rate_limit_error"),
        (b'{"choices":[{"delta":{"content":7}}]}', "api_error"),
        (b"<html>", "api_error"),
    ],
)
def test_nothing_follows_an_error(data, kind):
    first, *rest = chunks({"content": "Hi"})
    reply, events = relay("messages", "qwen", [first, sse.Event("", data), *rest])
    assert (events[-1].name, wire.loads(events[-1].data)["error"]["type"], reply.failed) == ("error", kind, True)


def test_an_error_event_reaches_a_chat_client():
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    _, (event,) = relay("chat", "anthropic", [sse.named(error), sse.named({"type": "message_stop"})])
    assert (event.name, wire.loads(event.data)["error"]) == ("", error["error"] | {"param": None, "code": None})


@pytest.mark.parametrize(("dialect", "target"), [("messages", "qwen"), ("chat", "anthropic")])
@pytest.mark.parametrize(("body", "status"), [({}, 502), ([], 502), ({"error": {"message": "No", "code": 429}}, 429)])
def test_a_whole_reply_that_is_none_is_refused(dialect, target, body, status):
    with pytest.raises(Refusal) as raised:
        relay(dialect, target, [])[0].whole(body)
    assert raised.value.status == status


@pytest.mark.parametrize(
    ("message", "counted"),
    [
        ("This model's maximum context length is 8192 tokens. However, your messages resulted in 9000 tokens.", True),
        ("This model's maximum context length is 8192 tokens. However, you requested 9000 tokens", True),
        ("The prompt is too long: 9000, model maximum context length: 8192", True),
        ("The input token count (9000) exceeds the maximum number of tokens allowed (8192).", True),
        ("request (9000 tokens) exceeds the available context size (8192 tokens), try increasing it", True),
        ("The input (9000 tokens) is longer than the model's context length (8192 tokens).", True),
        ("Range of input length should be [1, 8192]", False),
        ("Your input exceeds the context window of this model.", False),
    ],
)
def test_an_overflow_is_worded_so_that_a_messages_client_compacts(message, counted):
    status, body = translate_error(400, wire.dumps([{"error": {"message": message}}]), CHAT, MESSAGES)
    words = "prompt is too long: 9000 tokens > 8192 maximum" if counted else "prompt is too long"
    error = {"type": "invalid_request_error", "message": f"{words} ({message})"}
    assert (status, wire.loads(body)) == (400, {"type": "error", "error": error})


def test_an_overflow_is_worded_so_that_a_chat_client_compacts():
    body = wire.dumps({"type": "error", "error": {"message": "prompt is too long: 9000 tokens > 8192 maximum"}})
    error = wire.loads(translate_error(400, body, MESSAGES, CHAT)[1])["error"]
    assert error["code"] == "context_length_exceeded"
    assert error["message"].startswith("This model's maximum context length is 8192 tokens. However, your messages")
    assert translate_error(400, body, MESSAGES, MESSAGES) == (400, body)


@pytest.mark.parametrize(
    ("status", "body", "kind", "message"),
    [
        (
            429,
            b'{"error":{"message":"Input tokens exceed your rate"}}',
            "rate_limit_error",
            "Input tokens exceed your rate",
        ),
        (401, b'{"error":"Bad key"}', "authentication_error", "Bad key"),
        (422, b'{"detail":[{"loc":1}]}', "invalid_request_error", '[{"loc":1}]'),
        (502, b"Bad Gateway\n", "api_error", "Bad Gateway"),
        (500, b"", "api_error", "The provider gave no reason."),
    ],
)
def test_other_errors_keep_their_status_and_words(status, body, kind, message):
    translated = translate_error(status, body, CHAT, MESSAGES)
    assert (translated[0], wire.loads(translated[1])["error"]) == (status, {"type": kind, "message": message})
