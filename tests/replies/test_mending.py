"""A loose reply is served as its dialect has it, and one that is not whole is refused."""

import json

import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletionChunk

from shared import sse
from shared.dialects.errors import Refusal
from tests.replies.streams import (
    DONE,
    STREAMS,
    WHOLE,
    chat,
    chunk,
    encoded,
    fragment,
    mended,
    messages,
    payloads_of,
    reader_of,
    responses,
)
from tests.translate.rig import assemble
from workers.pipeline.reply.reader import MendedReply

LS = '{"command": "ls"}'
PWD = '{"command": "pwd"}'
HALF = '{"command": "echo }'
CALL = {"type": "function_call", "id": "fc_1", "call_id": "a", "name": "run", "arguments": LS}
TRICKY = 'data: {"error": 1, "finish_reason": "stop"}\n\nevent: message_stop\n'


def choice_of(events):
    """As the official SDK puts a Chat stream together."""
    assert events[-1] == sse.DONE
    state = ChatCompletionStreamState()
    for payload in payloads_of(events):
        state.handle_chunk(ChatCompletionChunk.construct(**payload | {"object": "chat.completion.chunk"}))
    return state.current_completion_snapshot.choices[0]


def whole_chat(*calls, finish="tool_calls"):
    made = [{"id": call_id, "function": {"name": "run", "arguments": arguments}} for call_id, arguments in calls]
    return json.dumps({"choices": [{"message": {"tool_calls": made}, "finish_reason": finish}]}).encode()


@pytest.mark.parametrize("size", [1, 7, 200, 10_000])
@pytest.mark.parametrize(
    ("dialect", "stream"),
    [
        ("chat", chat(*[{"content": TRICKY}] * 3, fragment("", "a", "run"), fragment(LS[:5]), fragment(LS[5:]))),
        ("chat", chat(fragment("", "a", "run"), *map(fragment, '{"a": {"b": "\\"}"}}'))),
        ("messages", messages([TRICKY] * 3)),
        ("messages", messages(['{"a": "\\', '"}', '\ud83d"}'], calls=True)),
        ("responses", responses()),
    ],
)
def test_a_sound_stream_keeps_its_bytes_and_its_deltas_are_not_read(dialect, stream, size):
    events = mended(dialect, stream, size=size)

    assert b"".join(event.encode() for event in events) == encoded(*stream)
    assert dialect == "responses" or any(isinstance(event, sse.Run) for event in events)


@pytest.mark.parametrize("dialect", WHOLE)
def test_a_sound_whole_reply_is_not_touched(dialect):
    assert not isinstance(reader_of(dialect).read_body(json.dumps(WHOLE[dialect]).encode()), MendedReply)


@pytest.mark.parametrize(
    ("fragments", "arguments"),
    [
        pytest.param([(LS[:5], "a", "run"), (LS[5:],), (LS, "a", "run")], [LS], id="restated"),
        pytest.param([(LS, "a", "run"), (LS.replace(" ", ""), "a", "run", 1)], [LS], id="restated at a new index"),
        pytest.param([(LS, "a", "run"), ("", "a", "run"), (LS[:5],), (LS[5:],)], [LS], id="restated in pieces"),
        pytest.param([(LS[:5], "a", "run"), (LS[:9], "a", "run"), (LS, "a", "run")], [LS], id="cumulative"),
        pytest.param([(LS[:5], "a", "run"), (LS[5:], "a", "run"), ("", "a", "run")], [LS], id="name in each"),
        pytest.param([(LS[:5], "a", "run"), (LS[5:], "b")], [LS], id="a new id in each"),
        pytest.param([("{}", "a", "run"), (LS,)], [LS], id="placeholder"),
        pytest.param([("", "a", "run")], ["{}"], id="no arguments"),
        pytest.param([(json.loads(LS), "a", "run")], [LS], id="an object"),
        pytest.param([(LS[:5], "a", "run", None), (LS[5:], None, None, None)], [LS], id="no index"),
        pytest.param([(LS[:5], "a", "run", 1), (LS[5:], None, None, 2)], [LS], id="a rising index"),
        pytest.param([(LS, "a", "run"), (LS, "b", "run")], [LS, LS], id="one index"),
        pytest.param([("{}", None, "run"), (LS, None, "run"), (LS, None, "run")], ["{}", LS, LS], id="no ids"),
        pytest.param([(LS, "a", "run"), (PWD, "a", "run", 1)], [LS, PWD], id="one id"),
        pytest.param(
            [(LS[:5], "a", "run"), (PWD[:5], "b", "run", 1), (LS[5:],), (PWD[5:], None, None, 1)],
            [LS, PWD],
            id="interleaved",
        ),
    ],
)
def test_each_call_arrives_once_and_whole(fragments, arguments):
    choice = choice_of(mended("chat", chat(*(fragment(*each) for each in fragments), finish="stop")))

    calls = choice.message.tool_calls
    assert [json.loads(call.function.arguments) for call in calls] == list(map(json.loads, arguments))
    assert {(call.function.name, call.type, call.id in ("a", "b") or call.id[:5] == "call_") for call in calls} == {
        ("run", "function", True)
    }
    assert choice.finish_reason == "tool_calls"


@pytest.mark.parametrize(
    "stream",
    [
        pytest.param(chat()[:-1], id="no [DONE]"),
        pytest.param([*chat()[:2], DONE], id="no finish reason"),
        pytest.param([*chat()[:-1], DONE.strip()], id="no last blank line"),
        pytest.param([*chat()[:-2], b'data: {"usage'], id="half of the usage"),
        pytest.param([{"choices": [{"delta": {"content": "Fine."}, "finish_reason": "EOS"}]}], id="bare"),
        pytest.param([chunk({"content": "Fine."}) | {"seconds": float("nan")}, *chat()[2:]], id="NaN"),
        pytest.param([{"type": "ping"}, b"data:\n\n", chunk({}, ""), *chat()[1:]], id="pings"),
    ],
)
def test_a_loose_chat_stream_is_served(stream):
    choice = choice_of(mended("chat", stream))

    assert (choice.message.role, choice.message.content, choice.finish_reason) == ("assistant", "Fine.", "stop")


@pytest.mark.parametrize("left_out", [0, 1, 3, 4, 5])
@pytest.mark.parametrize("has_names", [True, False])
def test_a_messages_stream_that_lacks_one_event_is_served(left_out, has_names):
    stream = [payload for at, payload in enumerate(messages()) if at != left_out]
    stream = stream if has_names else [sse.unnamed(payload).encode() for payload in stream]

    message = assemble(mended("messages", stream, translated=True))

    assert (message["content"], message["stop_reason"]) == (WHOLE["messages"]["content"], "end_turn")


@pytest.mark.parametrize("dialect", WHOLE)
def test_a_whole_reply_is_streamed_and_a_stream_gathered_as_the_client_asked(dialect):
    events = mended(dialect, [json.dumps(WHOLE[dialect], indent=1).encode()])
    reply = reader_of(dialect).read_body(b"".join(event.encode() for event in events))

    assert len(events) > 2
    assert {name: reply[name] for name in WHOLE[dialect]} == WHOLE[dialect]


@pytest.mark.parametrize(
    ("dialect", "stream"),
    [
        ("chat", chat(fragment(HALF, "a", "run"))),
        ("chat", chat(fragment("", "a", "run"), *map(fragment, HALF))),
        ("chat", [*chat(fragment(HALF, "a", "run"))[:2], DONE]),
        ("chat", [*chat(fragment("", "a", "run"))[:2], DONE]),
        ("messages", messages([HALF[:5], HALF[5:]], calls=True)),
        ("messages", [*messages([], calls=True)[:2], {"type": "message_stop"}]),
        ("responses", responses(CALL | {"arguments": HALF})),
        ("responses", [*responses(CALL)[:2], responses()[-1]]),
    ],
)
def test_half_a_call_is_an_error_and_is_never_closed(dialect, stream):
    passed = []
    with pytest.raises(Refusal, match="middle of a tool call"):
        mended(dialect, stream, into=passed)

    assert not {event.name for event in passed} & {"content_block_stop", "response.output_item.done"}


def test_a_call_that_the_output_limit_cut_ends_as_cut():
    assert choice_of(mended("chat", chat(fragment(HALF, "a", "run"), finish="length"))).finish_reason == "length"
    stream = messages([HALF], calls=True, stop="max_tokens")
    assert payloads_of(mended("messages", stream)) == stream
    names = [event.name for event in mended("responses", responses(CALL | {"arguments": HALF}, "incomplete"))]
    assert names[-1] == "response.incomplete" and "response.output_item.done" not in names


def test_a_whole_reply_holds_each_call_once_and_no_half():
    def calls(body):
        return reader_of("chat", translated=True).read_body(body)["choices"][0]["message"]["tool_calls"]

    assert len(calls(whole_chat(("a", LS), ("a", LS), ("b", "{'malformed': 1}")))) == 2
    assert len(calls(whole_chat(("a", LS), ("b", HALF), finish="length"))) == 1
    with pytest.raises(Refusal, match="middle of a tool call"):
        calls(whole_chat(("a", HALF)))


@pytest.mark.parametrize("dialect", STREAMS)
@pytest.mark.parametrize("ending", [[], [b"data: {oops\n\n", *chat()[2:]]])
def test_a_stream_that_is_cut_or_corrupt_is_an_error(dialect, ending):
    with pytest.raises(Refusal) as raised:
        mended(dialect, [*STREAMS[dialect]()[: 2 if dialect == "chat" else 3], *ending])

    assert raised.value.status == 502


def test_done_does_not_end_a_messages_stream():
    with pytest.raises(Refusal, match="ended before"):
        mended("messages", [*messages()[:3], DONE])


@pytest.mark.parametrize(
    ("dialect", "stream"),
    [
        ("chat", [DONE]),
        ("chat", chat({"content": "\n"})),
        ("messages", messages([])),
        ("responses", [responses()[0], {"type": "response.completed", "response": {"output": []}}]),
    ],
)
def test_a_reply_with_nothing_in_it_is_a_failure(dialect, stream):
    with pytest.raises(Refusal, match="empty"):
        mended(dialect, stream)


@pytest.mark.parametrize("stop", ["max_tokens", "refusal", "stop_sequence"])
def test_a_reply_that_says_why_it_is_empty_is_served(stop):
    assert mended("messages", messages([], stop=stop))[-1].name == "message_stop"


def test_output_that_broke_its_schema_is_an_error_where_the_client_has_no_word_for_it():
    stream = messages([LS], calls=True, stop="schema_enforcement_failed")
    passed = []

    assert payloads_of(mended("messages", stream)) == stream
    with pytest.raises(Refusal, match="schema_enforcement_failed"):
        mended("messages", stream, translated=True, into=passed)
    assert passed[-1].name == "content_block_delta"


@pytest.mark.parametrize("size", [1, 3, 100])
@pytest.mark.parametrize(
    ("text", "reasoning", "answer"),
    [
        ("\n<think>a < b</think>\n\nUse <think>.", "a < b", "Use <think>."),
        ("<think>Never closed </th", "Never closed </th", ""),
        (" <thing>x</think>", "", " <thing>x</think>"),
        ("<", "", "<"),
    ],
)
def test_think_tags_become_reasoning(text, reasoning, answer, size):
    stream = chat(*({"content": text[at : at + size]} for at in range(0, len(text), size)))

    message = choice_of(mended("chat", stream, translated=True)).message

    assert (getattr(message, "reasoning_content", ""), message.content) == (reasoning, answer)


@pytest.mark.parametrize("steps", [[0, 1, 3, 3, 4], [0, 1, 4], [0, 4]])
def test_codex_gets_each_call_once_and_usage_that_it_can_read(steps):
    stream = responses(CALL)
    stream[-1]["response"]["usage"] = {"input_tokens": 5, "input_tokens_details": {"cached_tokens": None}}

    payloads = payloads_of(mended("responses", [stream[step] for step in steps]))

    assert [payload["type"].split(".")[-1] for payload in payloads] == ["created", "added", "done", "completed"]
    usage = payloads[-1]["response"]["usage"]
    assert (usage["total_tokens"], usage["input_tokens_details"]["cached_tokens"]) == (5, 0)
