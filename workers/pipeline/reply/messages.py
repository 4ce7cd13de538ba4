"""Mends a Messages reply."""

import re

from shared import sse, wire
from shared.wire import Json
from workers.pipeline.reply import faults
from workers.pipeline.reply.arguments import is_half, value_of
from workers.pipeline.reply.mender import Expected, Mender

_CUT_SHORT = ("max_tokens", "model_context_window_exceeded", "refusal", "stop_sequence", "pause_turn")
_BROKE_SCHEMA = "schema_enforcement_failed"
_SYNONYMS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}
_OPENINGS: dict[str, Json] = {
    "text_delta": {"type": "text", "text": ""},
    "thinking_delta": {"type": "thinking", "thinking": "", "signature": ""},
}
_PARTIAL_JSON = re.compile(rb'"partial_json": *"((?:[^"\\]++|\\.)*+)"')


class MessagesMender(Mender):
    def __init__(self, expected: Expected) -> None:
        super().__init__(expected)
        self._has_started = False
        self._seen: set[int] = set()
        self._open: set[int] = set()
        self._inputs: dict[int, list[str]] = {}  # Of the open calls.
        self._has_calls = False
        self._has_half_call = False
        self._held: list[sse.Event] = []  # From the end of a call that only the stop reason can vouch for.

    def feed(self, event: sse.Event, payload: Json) -> list[sse.Event]:
        changes = self.changes
        kind = payload.get("type") or event.name
        self._set(payload, "type", kind)
        if kind == "ping":
            return [sse.named(payload)] if self._has_started else []
        if kind == "message_start" and self._has_started:
            return []
        before = self._read(kind, payload)
        if self.changes != changes or event.name != kind:
            event = sse.named(payload)
        if self.has_stopped:
            return [*self._release(), *before, event]
        ends_call = kind == "content_block_stop" and self._has_calls
        if self._held or (ends_call and (self._has_half_call or self._expected.is_translated)):
            self._held += [*before, event]
            return []
        return [*before, event]

    def skim(self, run: sse.Run) -> bool:
        if not super().skim(run) or len(self._open) != 1 or self._held:
            return False
        for pieces in self._inputs.values():
            pieces.append(wire.loads(b'"%b"' % b"".join(_PARTIAL_JSON.findall(run.data))))
        return True

    def end(self, *, is_announced: bool) -> list[sse.Event]:
        if not self.has_stopped:  # Proxies add [DONE] even to a cut stream.
            raise faults.cut_off()
        self.finished = True
        return [sse.named({"type": "message_stop"})]

    def whole(self, reply: Json) -> None:
        content = reply.get("content") or []
        self._set(reply, "content", [{"type": "text", "text": content}] if isinstance(content, str) else content)
        kept: list[Json] = []
        for position, block in enumerate(reply["content"]):
            self._read_block(block, position)
            if block["type"] != "tool_use" or block not in kept:
                kept.append(block)
        self._set(reply, "content", kept)
        self._read_stop(reply)

    def _read(self, kind: str, payload: Json) -> list[sse.Event]:
        """Returns the events that should have come before this one."""
        if kind == "message_start":
            self._has_started = True
            message = payload["message"]
            self._set(message, "content", message.get("content") or [])
            self._set(message, "usage", message.get("usage") or {"input_tokens": 0, "output_tokens": 0})
            for position, block in enumerate(message["content"]):
                self._read_block(block, position)
            return []
        before = [] if self._has_started else self._supply(self._start())
        if kind.startswith("content_block_"):
            before += self._read_content(kind, payload)
        elif kind == "message_delta" and payload["delta"].get("stop_reason"):
            before += self._stop(payload)
        elif kind == "message_stop":
            if not self.has_stopped:
                closing = {"type": "message_delta", "delta": {"stop_reason": None, "stop_sequence": None}}
                before += [*self._stop(closing), sse.named(closing)]
            self.finished = True
        return before

    def _read_content(self, kind: str, payload: Json) -> list[sse.Event]:
        if payload.get("index") is None:
            self._set(payload, "index", len(self._seen) if kind.endswith("start") else max(self._seen, default=0))
        index = payload["index"]
        before = []
        if kind == "content_block_start":
            self._seen.add(index)
            self._open.add(index)
            self._read_block(payload["content_block"], index)
            if payload["content_block"]["type"] == "tool_use":
                self._inputs[index] = []
        elif kind == "content_block_delta":
            delta = payload["delta"]
            if index not in self._seen:
                opening = _OPENINGS[delta["type"]]
                before = self._supply({"type": "content_block_start", "index": index, "content_block": opening})
            if index in self._inputs:
                self._inputs[index].append(delta.get("partial_json") or "")
            self._hear(delta)
        elif kind == "content_block_stop":
            self._close(index)
        return before

    def _read_block(self, block: Json, position: int) -> None:
        self.is_thinking |= block["type"] == "thinking"
        self._hear(block)
        if block["type"] != "tool_use":
            return
        self._has_calls = True
        self._set(block, "id", block.get("id") or self._call_id(position))
        given = block.get("input") or {}
        if isinstance(given, str):
            self._has_half_call |= is_half(given)
            given = value_of(given) or given
        self._set(block, "input", given)

    def _hear(self, holder: Json) -> None:
        """Any block or delta is output, but for blank text or thinking."""
        if not self.has_output:
            is_prose = str(holder.get("type")).startswith(("text", "thinking"))
            said = holder.get("text") or holder.get("thinking") or holder.get("signature") or ""
            self.has_output = not is_prose or bool(said.strip())

    def _close(self, index: int) -> None:
        self._open.discard(index)
        self._has_half_call |= is_half("".join(self._inputs.pop(index, ())))

    def _stop(self, payload: Json) -> list[sse.Event]:
        """Returns the ends of the blocks that were left open."""
        if not payload["delta"]["stop_reason"]:
            self._has_half_call |= not all(map(any, self._inputs.values()))
        left_open = sorted(self._open)
        for index in left_open:
            self._close(index)
        self._read_stop(payload["delta"])
        self._set(payload, "usage", payload.get("usage") or {"output_tokens": 0})
        return [sse.named({"type": "content_block_stop", "index": index}) for index in left_open]

    def _read_stop(self, holder: Json) -> None:
        given = holder.get("stop_reason") or "end_turn"
        reason = _SYNONYMS.get(given, given)
        if reason == _BROKE_SCHEMA and self._expected.is_translated:
            raise faults.stopped_by(reason)  # Only Messages has a word that tells the client to discard the reply.
        self.was_cut_short = reason in (*_CUT_SHORT, _BROKE_SCHEMA)
        if self._has_half_call and (reason in ("stop_sequence", "pause_turn") or not self.was_cut_short):
            raise faults.half_a_call()
        self._set(holder, "stop_reason", "tool_use" if reason == "end_turn" and self._has_calls else reason)
        self.calls_tools = holder["stop_reason"] == "tool_use"
        self.has_stopped = True

    def _start(self) -> Json:
        message = {"id": f"msg_{self._expected.request_id}", "type": "message", "role": "assistant", "model": ""}
        return {"type": "message_start", "message": message}

    def _supply(self, payload: Json) -> list[sse.Event]:
        """An event that the provider left out."""
        self.changes += 1
        return [*self._read(payload["type"], payload), sse.named(payload)]

    def _release(self) -> list[sse.Event]:
        held = self._held
        self._held = []
        return held
