"""A Chat Completions reply as Messages.

Chat may interleave its calls, but Messages sends one block at a time. So one block is live, and later ones wait.
"""

from dataclasses import dataclass, field
from typing import Any

from xxhash import xxh3_64_hexdigest

from shared import sse, wire
from shared.config.providers import Provider
from shared.dialects import CHAT
from shared.wire import Json, objects
from workers.pipeline.history.request import Request
from workers.pipeline.translate import call_ids, echo
from workers.pipeline.translate.content import tool_input
from workers.pipeline.translate.errors import ReplyFailed
from workers.pipeline.translate.rules import blocks, text
from workers.pipeline.translate.usage import TokenCounts

_REASONING_FIELDS = ("reasoning_content", "reasoning")
_STOPS = {"length": "max_tokens", "content_filter": "refusal"}
_DELTAS = {
    "text": ("text_delta", "text"),
    "thinking": ("thinking_delta", "thinking"),
    "tool_use": ("input_json_delta", "partial_json"),
}


@dataclass
class _Block:
    opening: Json
    pieces: list[str] = field(default_factory=list)
    sent: int | None = None  # How many pieces the client has, once it has the opening.
    source: str = ""  # The target's field for reasoning.
    echoed: Json = field(default_factory=dict)

    @property
    def kind(self) -> str:
        return str(self.opening["type"])

    @property
    def said(self) -> str:
        return "".join(self.pieces)

    def can_open(self) -> bool:
        return bool(self.said.strip()) and self.opening.get("name") != ""

    def is_whole(self) -> bool:
        if self.kind != "tool_use":
            return True
        try:
            return self.pieces[-1].rstrip().endswith("}") and wire.loads(self.said) is not None
        except (IndexError, ValueError):
            return False


def shows_thinking(request: Request) -> bool:
    thinking = request.get("thinking")
    return isinstance(thinking, dict) and thinking.get("type") != "disabled"


class MessagesReply:
    def __init__(self, request: Request, provider: Provider, model: str) -> None:
        self._request = request
        self._provider = provider
        self._shows_thinking = shows_thinking(request)
        self._head: Json = {"id": "", "type": "message", "role": "assistant", "model": model}
        self._blocks: list[_Block] = []
        self._calls: dict[Any, _Block] = {}
        self._live = 0
        self._index = 0  # Of the live block as the client counts: blank ones are skipped.
        self._taken = call_ids.used(request)
        self._echoed: dict[str, list[Any]] = {}
        self._stop: Json = {"stop_reason": None, "stop_sequence": None}
        self._usage = TokenCounts(CHAT, provider)
        self.ended = False

    def feed(self, event: sse.Event) -> list[sse.Event]:
        started = bool(self._head["id"])
        if event.data.strip() == sse.DONE.data:
            self._end()
        else:
            self._read(wire.loads(event.data), "delta")
        events = []
        if not started:
            empty: Json = {
                "content": [],
                "stop_reason": None,
                "stop_sequence": None,
                "usage": self._usage.for_messages(),
            }
            events.append({"type": "message_start", "message": self._head | empty})
        events += self._advance()
        if self.ended:
            events += [
                {"type": "message_delta", "delta": self._stop, "usage": self._usage.for_messages()},
                {"type": "message_stop"},
            ]
        return list(map(sse.named, events))

    def whole(self, body: Json) -> Json:
        self._read(body, "message")
        if not body["choices"]:
            raise ValueError
        self._end()
        return self.message() | self._stop | {"usage": self._usage.for_messages()}

    def message(self) -> Json:
        content = []
        for block in self._blocks:
            if block.kind == "tool_use":
                content.append(block.opening | {"input": tool_input(block.said)})
            elif block.kind == "thinking":
                content.append(block.opening | {"thinking": block.said, "signature": self._signature(block)})
            elif block.said.strip():
                content.append(block.opening | {"text": block.said})
        return self._head | {"content": content}

    def kept(self) -> Json | None:
        turn = {name: _merged(pieces) for name, pieces in self._echoed.items()}
        calls = [block for block in self._blocks if block.kind == "tool_use"]
        echoed = {str(index): call.echoed for index, call in enumerate(calls) if call.echoed}
        return echo.keep(CHAT, {"turn": turn, "calls": echoed}) if turn or echoed else None

    def _signature(self, block: _Block) -> str:
        return echo.signature(self._provider.name, block.source)

    def _read(self, chunk: Json, key: str) -> None:
        if chunk.get("error") or chunk.get("object") == "error":
            raise ReplyFailed(chunk)
        if not self._head["id"]:
            self._head["id"] = f"msg_{xxh3_64_hexdigest(wire.dumps([chunk, len(self._request.turns)]))}"
        if chunk.get("usage"):
            self._usage.read(chunk)
        for choice in (chunk.get("choices") or ())[:1]:
            self._read_delta(choice.get(key) or {}, whole=key == "message")
            finish = choice.get("finish_reason")
            if finish in _STOPS:
                self._stop["stop_reason"] = _STOPS[finish]
            matched = choice.get("stop_reason") or choice.get("matched_stop")  # From vLLM and SGLang.
            if matched and matched in (self._request.get("stop_sequences") or ()):
                self._stop = {"stop_reason": "stop_sequence", "stop_sequence": matched}

    def _read_delta(self, delta: Json, whole: bool) -> None:
        reasoning = next((name for name in _REASONING_FIELDS if delta.get(name) and isinstance(delta[name], str)), None)
        if reasoning and self._shows_thinking:
            self._add({"type": "thinking", "thinking": "", "signature": ""}, delta[reasoning], reasoning)
        for name in self._provider.echoed_fields:
            if delta.get(name) and (name not in _REASONING_FIELDS or name == reasoning):
                self._echoed.setdefault(name, []).append(delta[name])
        for part in blocks(delta.get("content") or delta.get("refusal") or None):
            self._add({"type": "text", "text": ""}, text(part.get("text", "")))
        if delta.get("refusal"):
            self._stop["stop_reason"] = "refusal"
        for position, call in enumerate(delta.get("tool_calls") or ()):
            self._read_call(call, position if whole else call.get("index", position))

    def _add(self, opening: Json, piece: str, source: str = "") -> None:
        if not self._blocks or self._blocks[-1].opening != opening:
            self._blocks.append(_Block(opening, source=source))
        self._blocks[-1].pieces.append(piece)

    def _read_call(self, call: Json, index: Any) -> None:
        function = call.get("function") or {}
        if index not in self._calls:
            call_id = call_ids.distinct(text(call["id"]), self._taken)
            self._taken.add(call_id)
            self._calls[index] = _Block({"type": "tool_use", "id": call_id, "name": "", "input": {}})
            self._blocks.append(self._calls[index])
        block = self._calls[index]
        block.opening["name"] += function.get("name") or ""
        if arguments := function.get("arguments"):
            block.pieces.append(text(arguments))
        block.echoed |= {name: call[name] for name in self._provider.echoed_fields if call.get(name)}

    def _end(self) -> None:
        if not self._head["id"]:
            raise ReplyFailed("The provider's reply was empty.", 502)
        self._stop["stop_reason"] = self._stop["stop_reason"] or ("tool_use" if self._calls else "end_turn")
        self.ended = True

    def _advance(self) -> list[Json]:
        events: list[Json] = []
        while self._live < len(self._blocks):
            block = self._blocks[self._live]
            at = {"index": self._index}
            closing = self.ended or (self._live + 1 < len(self._blocks) and block.is_whole())
            # Anthropic would refuse the echo of a blank text.
            if block.sent is None and (block.can_open() or (closing and block.kind != "text")):
                events.append({"type": "content_block_start", **at, "content_block": block.opening})
                block.sent = 0
            if block.sent is not None:
                kind, key = _DELTAS[block.kind]
                deltas = [{"type": kind, key: piece}] if (piece := "".join(block.pieces[block.sent :])) else []
                block.sent = len(block.pieces)
                if closing and block.kind == "thinking":
                    deltas.append({"type": "signature_delta", "signature": self._signature(block)})
                events += [{"type": "content_block_delta", **at, "delta": delta} for delta in deltas]
                if closing:
                    events.append({"type": "content_block_stop", **at})
                    self._index += 1
            if not closing:
                break
            self._live += 1
        return events


def _merged(pieces: list[Any]) -> Any:
    """A streamed field as it would have come whole."""
    if all(isinstance(piece, str) for piece in pieces):
        return "".join(pieces)
    if not isinstance(pieces[-1], list):
        return pieces[-1]
    items: list[Json] = []
    for item in (item for piece in pieces for item in objects(piece)):
        last = items[-1] if items else {}
        key = "summary" if "summary" in item else "text"
        if key in last and all(last.get(name) == item.get(name) for name in ("type", "index")):
            last |= {name: value for name, value in item.items() if value} | {
                key: f"{last[key] or ''}{item.get(key) or ''}"
            }
        else:
            items.append(dict(item))
    return items
