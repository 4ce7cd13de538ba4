"""Healthy replies in each dialect, as lists of payloads that a test can spoil."""

import json

from shared import sse
from shared.config.settings import Config
from shared.dialects import DIALECTS
from workers.pipeline.reply.mender import Expected
from workers.pipeline.reply.reader import ReplyReader

DONE = b"data: [DONE]\n\n"
OVERLOAD = {"type": "error", "error": {"type": "overloaded_error", "message": "Busy."}}
COUNTS = {"input_tokens": 50, "output_tokens": 5}
CHAT_COUNTS = {"prompt_tokens": 50, "completion_tokens": 5}
SAID = {"type": "message", "id": "m1", "role": "assistant", "content": [{"type": "output_text", "text": "Fine."}]}
WHOLE = {
    "messages": {
        "id": "m1",
        "type": "message",
        "role": "assistant",
        "content": [{"type": "text", "text": "Fine."}],
        "stop_reason": "end_turn",
        "usage": COUNTS,
    },
    "chat": {
        "id": "c1",
        "object": "chat.completion",
        "choices": [{"index": 0, "message": {"role": "assistant", "content": "Fine."}, "finish_reason": "stop"}],
        "usage": CHAT_COUNTS,
    },
    "responses": {"id": "r1", "status": "completed", "output": [SAID], "usage": COUNTS | {"total_tokens": 55}},
}
PROVIDER = Config().providers["openai"]


def encoded(*payloads):
    frames = []
    for payload in payloads:
        if not isinstance(payload, bytes):
            name = f"event: {payload['type']}\n" if "type" in payload else ""
            payload = f"{name}data: {json.dumps(payload)}\n\n".encode()
        frames.append(payload)
    return b"".join(frames)


def chunk(delta, finish=None):
    return {"id": "c1", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def fragment(arguments, call_id=None, name=None, index=0):
    call = {"index": index, "id": call_id, "type": name and "function"}
    function = {"arguments": arguments} | ({"name": name} if name else {})
    return {"tool_calls": [{key: value for key, value in call.items() if value is not None} | {"function": function}]}


def chat(*deltas, finish=None):
    deltas = deltas or [{"content": "Fine."}]
    finish = finish or ("tool_calls" if "tool_calls" in deltas[-1] else "stop")
    usage = {"id": "c1", "choices": [], "usage": CHAT_COUNTS}
    return [chunk({"role": "assistant"}), *map(chunk, deltas), chunk({}, finish), usage, DONE]


def messages(pieces=("Fine.",), *, calls=False, stop=None):
    block = {"type": "tool_use", "id": "a", "name": "run", "input": {}} if calls else {"type": "text", "text": ""}
    kind, key = ("input_json_delta", "partial_json") if calls else ("text_delta", "text")
    opening = WHOLE["messages"] | {"content": [], "stop_reason": None, "usage": COUNTS | {"output_tokens": 1}}
    stop = stop or ("tool_use" if calls else "end_turn")
    return [
        {"type": "message_start", "message": opening},
        {"type": "content_block_start", "index": 0, "content_block": block},
        *({"type": "content_block_delta", "index": 0, "delta": {"type": kind, key: piece}} for piece in pieces),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 5}},
        {"type": "message_stop"},
    ]


def responses(item=SAID, status="completed"):
    whole = WHOLE["responses"] | {"output": [item], "status": status}
    return [
        {"type": "response.created", "response": whole | {"status": "in_progress", "output": [], "usage": None}},
        {"type": "response.output_item.added", "output_index": 0, "item": item | {"content": []}},
        {"type": "response.output_text.delta", "output_index": 0, "delta": "Fine."},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": f"response.{status}", "response": whole},
    ]


STREAMS = {"messages": messages, "chat": chat, "responses": responses}


def reader_of(dialect, translated=False):
    return ReplyReader(DIALECTS[dialect], PROVIDER, Expected("r", translated, needs_output=True))


def mended(dialect, payloads, *, translated=False, size=1 << 20, into=None):
    """The events that a client gets, where the stream arrives in pieces of this size."""
    reader = reader_of(dialect, translated)
    splitter = sse.Reader(None if translated else reader.mender.deltas)
    stream = encoded(*payloads)
    events = [event for at in range(0, len(stream), size) for event in splitter.feed(stream[at : at + size])]
    passed = [] if into is None else into
    for event in events + splitter.close():
        passed += [] if reader.mender.finished else reader.feed(event)
    return passed + ([] if reader.mender.finished else reader.end())


def payloads_of(events):
    stream = b"".join(event.encode() for event in events)
    return [json.loads(event.data) for event in sse.Reader().feed(stream) if event != sse.DONE]
