"""Rows, requests and replies in a few words."""

from functools import cache

from anthropic.lib.streaming._messages import accumulate_event

from shared import sse, wire
from shared.config.settings import Config
from shared.dialects import DIALECTS
from tests.fit.rig import fitted
from tests.presets import EVERY_PRESET
from workers.pipeline.history.request import Request
from workers.pipeline.translate import Reply, translate

MARKER = {"type": "ephemeral"}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
IMAGE_URL = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
TOOL = {"name": "read", "description": "Reads.", "input_schema": {"type": "object", "properties": {}}}
FUNCTION = {
    "type": "function",
    "function": {"name": "read", "description": "Reads.", "parameters": TOOL["input_schema"]},
}
_CONFIG = Config.model_validate({"providers": EVERY_PRESET})


@cache
def row(name):
    """A preset, or `preset:model`."""
    preset, _, model = name.partition(":")
    return _CONFIG.providers[preset].for_model(model)


def request(dialect, messages, **fields):
    return Request.of(DIALECTS[dialect], {"model": "asked", DIALECTS[dialect].history_field: messages, **fields})


def sent(dialect, target, messages, kept=None, **fields):
    """As the target gets it: translated, and then fitted."""
    translated = translate(request(dialect, messages, **fields), row(target), "m", "", kept or {})
    return wire.loads(fitted(translated.request, target).request.encode())


def user(*content):
    return {"role": "user", "content": [text(item) if isinstance(item, str) else item for item in content]}


def assistant(*content):
    return user(*content) | {"role": "assistant"}


def text(said):
    return {"type": "text", "text": said}


def use(call_id, **arguments):
    return {"type": "tool_use", "id": call_id, "name": "read", "input": arguments}


def result(call_id, content="ok"):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content}


def call(call_id, arguments="{}"):
    return {"id": call_id, "type": "function", "function": {"name": "read", "arguments": arguments}}


def calling(*calls):
    return {"role": "assistant", "content": None, "tool_calls": list(calls)}


def answer(call_id, content="ok"):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def chunks(*deltas, finish="stop", **last):
    choices = [{"delta": delta} for delta in deltas] + [{"delta": {}, "finish_reason": finish}]
    events = [sse.unnamed({"id": "c1", "choices": [{"index": 0, **choice}]}) for choice in choices]
    return [*events, sse.unnamed({"choices": [], **last}), sse.DONE]


def relay(dialect, target, events, messages=None, **fields):
    reply = Reply(request(dialect, messages or [user("Go.")], **fields), row(target), "m")
    return reply, [out for event in events for out in reply.feed(event)]


def assemble(events):
    """A Messages stream as the official SDK reads it. Blocks must come one at a time."""
    message, live, opened, buffers = None, None, 0, {}
    for event in events:
        payload = wire.loads(event.data)
        assert event.name == payload["type"]
        if event.name == "content_block_start":
            assert (live, payload["index"]) == (None, opened)
            live, opened = opened, opened + 1
        elif event.name.startswith("content_block"):
            assert payload["index"] == live
            live = None if event.name == "content_block_stop" else live
        message = accumulate_event(event=payload, current_snapshot=message, json_bufs=buffers)
    assert (live, events[-1].name) == (None, "message_stop")
    return message.to_dict(exclude_none=True)
