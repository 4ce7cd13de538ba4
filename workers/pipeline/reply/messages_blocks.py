"""The blocks of one Messages stream as Anthropic sends them: numbered from 0, with each call once and by itself."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from shared import wire
from shared.wire import Json
from workers.pipeline.reply.arguments import is_half, value_of

START = "content_block_start"
DELTA = "content_block_delta"
STOP = "content_block_stop"
_OPENINGS: dict[str, Json] = {
    "text_delta": {"type": "text", "text": ""},
    "thinking_delta": {"type": "thinking", "thinking": "", "signature": ""},
}


@dataclass(eq=False)
class _Block:
    opening: Json
    index: int | None = None  # As the client counts. Until it has one, its events are held.
    held: list[Json] = field(default_factory=list)
    pieces: list[str] = field(default_factory=list)  # Of a call's input.

    @property
    def is_call(self) -> bool:
        return bool(self.opening["type"] == "tool_use")

    @property
    def input(self) -> Any:
        arguments = "".join(self.pieces)
        return (value_of(arguments) if arguments else self.opening["input"]) or {}

    def restates(self, other: "_Block") -> bool:
        is_same = self.input in ({}, other.input) and self.opening.get("name") == other.opening.get("name")
        return is_same and self.opening["id"] == other.opening["id"]


class Blocks:
    """Each method gives the payloads to send now. One that needs no change is the object that was given."""

    def __init__(self, new_id: Callable[[int], str]) -> None:
        self._new_id = new_id
        self._by_index: dict[Any, _Block] = {}  # As the provider counts.
        self._latest: _Block | None = None
        self._open: list[_Block] = []
        self._held: list[_Block] = []
        self._calls: list[_Block] = []  # That the client has.
        self.count = 0
        self.has_half_call = False

    @property
    def has_blank_call(self) -> bool:
        """Whether a call is open that has had no input."""
        return any(block.is_call and not any(block.pieces) and not block.input for block in self._open)

    @property
    def ends_in_call(self) -> bool:
        return any(call.index == self.count - 1 for call in self._calls)

    @property
    def only_open(self) -> _Block | None:
        return self._open[0] if len(self._open) == 1 and not self._held else None

    def feed(self, payload: Json) -> list[Json]:
        given = payload.get("index")
        if payload["type"] == START:
            return self._begin(payload)
        block = self._latest if given is None else self._by_index.get(given)
        if not block and payload["type"] == DELTA:
            opening = _OPENINGS[payload["delta"]["type"]]
            return self._begin({"type": START, "index": given, "content_block": opening}) + self.feed(payload)
        if not block:
            return []
        if block.is_call and payload["type"] == DELTA:
            block.pieces.append(payload["delta"].get("partial_json") or "")
        return self._close(block, payload) if payload["type"] == STOP else self._sent(block, payload)

    def settle(self) -> list[Json]:
        """The ends of the blocks that were left open, and then the blocks that were held."""
        payloads = [out for block in list(self._open) for out in self._close(block, {"type": STOP})]
        for block in self._held:
            if block.is_call and any(map(block.restates, self._calls)):
                continue
            if self._has_taken_id(block):  # A client would discard it.
                block.opening["id"] = self._new_id(self.count)
            self._number(block)
            payloads += [payload | {"index": block.index} for payload in block.held]
        self._held = []
        return payloads

    def _begin(self, payload: Json) -> list[Json]:
        block = _Block(payload["content_block"])
        live = next((other for other in reversed(self._open) if other.is_call), None)
        is_opened_again = live and block.is_call and not any(live.pieces) and block.restates(live)
        self._latest = self._by_index[payload.get("index")] = live if live and is_opened_again else block
        if is_opened_again:
            return []
        self._open.append(block)
        if live or self._has_taken_id(block):
            self._held.append(block)
        else:
            self._number(block)
        return self._sent(block, payload)

    def _close(self, block: _Block, stop: Json) -> list[Json]:
        if block not in self._open:
            return []
        self._open.remove(block)
        payloads = []
        if block.is_call and not any(block.pieces) and (given := block.opening["input"]):
            # Claude Code reads a call's input only from its deltas.
            block.pieces.append(given if isinstance(given, str) else wire.dumps_text(given))
            payloads.append({"type": DELTA, "delta": {"type": "input_json_delta", "partial_json": block.pieces[-1]}})
        self.has_half_call |= is_half("".join(block.pieces))
        return [out for payload in (*payloads, stop) for out in self._sent(block, payload)]

    def _has_taken_id(self, block: _Block) -> bool:
        return block.is_call and any(call.opening["id"] == block.opening["id"] for call in self._calls)

    def _number(self, block: _Block) -> None:
        block.index = self.count
        self.count += 1
        if block.is_call:
            self._calls.append(block)

    def _sent(self, block: _Block, payload: Json) -> list[Json]:
        if block.index is None:
            block.held.append(payload)
            return []
        return [payload if payload.get("index") == block.index else payload | {"index": block.index}]
