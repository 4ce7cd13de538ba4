"""For a server that streams when it was asked not to, or the reverse: a reply in its other form."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from shared import wire
from shared.dialects import CHAT, MESSAGES, RESPONSES, Dialect
from shared.wire import Json
from workers.pipeline.reply.arguments import value_of

_STREAMED = {  # By block: its delta, the delta's field and the block's.
    "text": [("text_delta", "text", "text")],
    "thinking": [("thinking_delta", "thinking", "thinking"), ("signature_delta", "signature", "signature")],
    "tool_use": [("input_json_delta", "partial_json", "input")],
}


class Framing(NamedTuple):
    is_whole: Callable[[Json], bool]
    spread: Callable[[Json], Iterator[Json]]  # The payloads of a stream, for a whole reply.
    gather: Callable[[list[Json]], Json]  # The reverse, for a mended stream.


def _is_whole_chat(payload: Json) -> bool:
    choices = payload.get("choices") or []
    return bool(choices) and all("message" in choice and "delta" not in choice for choice in choices)


def _spread_chat(reply: Json) -> Iterator[Json]:
    head = {name: value for name, value in reply.items() if name != "usage"} | {"object": "chat.completion.chunk"}
    for choice in reply["choices"]:
        delta = choice.pop("message")
        for index, call in enumerate(delta.get("tool_calls") or []):
            call["index"] = index
        yield head | {"choices": [choice | {"delta": delta, "finish_reason": choice.get("finish_reason") or "stop"}]}
    if reply.get("usage"):
        yield head | {"choices": [], "usage": reply["usage"]}


def _gather_chat(chunks: list[Json]) -> Json:
    reply: Json = {}
    choices: dict[int, Json] = {}
    for chunk in chunks:
        reply |= {name: value for name, value in chunk.items() if value}
        for choice in chunk["choices"]:
            whole = choices.setdefault(choice["index"], {"index": choice["index"], "message": {"content": None}})
            whole["finish_reason"] = choice.get("finish_reason") or whole.get("finish_reason")
            for fragment in choice["delta"].pop("tool_calls", None) or []:
                calls = whole["message"].setdefault("tool_calls", [])
                index = fragment.pop("index")
                calls += [{}] if index == len(calls) else []
                _join(calls[index], fragment)
            _join(whole["message"], choice["delta"])
    return reply | {"object": "chat.completion", "choices": list(choices.values())}


def _spread_messages(reply: Json) -> Iterator[Json]:
    yield {"type": "message_start", "message": reply | {"content": [], "stop_reason": None}}
    for index, block in enumerate(reply["content"]):
        fields = _STREAMED.get(block["type"], [])
        blank: Json = {name: {} if name == "input" else "" for _, _, name in fields}
        yield {"type": "content_block_start", "index": index, "content_block": block | blank}
        for kind, key, name in fields:
            value = block.get(name) or blank[name]
            piece = value if isinstance(value, str) else wire.dumps_text(value)
            yield {"type": "content_block_delta", "index": index, "delta": {"type": kind, key: piece}}
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": reply.get("stop_reason") or "end_turn", "stop_sequence": reply.get("stop_sequence")}
    yield {"type": "message_delta", "delta": stop, "usage": reply.get("usage")}


def _gather_messages(events: list[Json]) -> Json:
    reply: Json = events[0]["message"]
    blocks: dict[int, Json] = {}
    for event in events:
        if event["type"] == "content_block_start":
            blocks[event["index"]] = event["content_block"]
        elif event["type"] == "content_block_delta":
            _join(blocks[event["index"]], event["delta"])
        elif event["type"] == "message_delta":
            reply |= event["delta"]
            reply["usage"] |= {name: count for name, count in (event.get("usage") or {}).items() if count}
    for block in blocks.values():
        if arguments := block.pop("partial_json", ""):
            block["input"] = value_of(arguments) or {}
    return reply | {"content": [*reply["content"], *blocks.values()]}


def _spread_responses(reply: Json) -> Iterator[Json]:
    yield {"type": "response.created", "response": reply | {"status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(reply["output"]):
        is_message = item.get("type") == "message"
        opened = item | {"content": []} if is_message else item
        yield {"type": "response.output_item.added", "output_index": index, "item": opened}
        for position, part in enumerate(item["content"] if is_message else []):
            at = {"item_id": item.get("id"), "output_index": index, "content_index": position}
            yield {"type": "response.content_part.added", **at, "part": part | {"text": ""}}
            yield {"type": "response.output_text.delta", **at, "delta": part.get("text") or "", "logprobs": []}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": "response.completed", "response": reply}


def _join(whole: Json, part: Json) -> None:
    for name, value in part.items():
        before: Any = whole.get(name)
        if before is None:
            whole[name] = value
        elif isinstance(value, dict):
            _join(before, value)
        elif isinstance(value, str | list) and name not in ("type", "role"):
            whole[name] = before + value


FRAMINGS: dict[Dialect, Framing] = {
    CHAT: Framing(_is_whole_chat, _spread_chat, _gather_chat),
    MESSAGES: Framing(lambda payload: "content" in payload, _spread_messages, _gather_messages),
    RESPONSES: Framing(lambda payload: "output" in payload, _spread_responses, lambda events: events[-1]["response"]),
}
