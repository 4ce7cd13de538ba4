"""Mends a Messages reply."""

import re

from shared import sse, wire
from shared.wire import Json
from workers.pipeline.reply import faults
from workers.pipeline.reply.arguments import is_half, value_of
from workers.pipeline.reply.mender import Expected, Mender
from workers.pipeline.reply.messages_blocks import DELTA, START, STOP, Blocks

_CUT_SHORT = ("max_tokens", "model_context_window_exceeded", "refusal", "stop_sequence", "pause_turn")
_BROKE_SCHEMA = "schema_enforcement_failed"
_SYNONYMS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}
_PARTIAL_JSON = re.compile(rb'"partial_json": *"((?:[^"\\]++|\\.)*+)"')


class MessagesMender(Mender):
    def __init__(self, expected: Expected) -> None:
        super().__init__(expected)
        self._has_started = False
        self._id = None
        self._blocks = Blocks(lambda position: self._call_id(-position))
        self._calls = 0
        self._held: list[sse.Event] = []  # From the end of a call that only the stop reason can vouch for.

    def feed(self, event: sse.Event, payload: Json) -> list[sse.Event]:
        changes = self.changes
        kind = payload.get("type") or event.name
        self._set(payload, "type", kind)
        if kind == "ping":
            return [sse.named(payload)] if self._has_started else []
        if kind == "message_start" and self._has_started:
            if self.has_output and payload["message"].get("id") != self._id:  # A proxy has begun the call again.
                raise faults.cut_off()
            return []
        events = self._events(self._read(kind, payload), event, payload, changes)
        if self.has_stopped:
            return self._release(events)
        ends_call = kind == STOP and self._calls
        if self._held or (ends_call and (self._blocks.has_half_call or self._expected.is_translated)):
            self._held += events
            return []
        return events

    def skim(self, run: sse.Run) -> bool:
        block = self._blocks.only_open
        if not super().skim(run) or not block or self._held:
            return False
        if block.is_call:
            block.pieces.append(wire.loads(b'"%b"' % b"".join(_PARTIAL_JSON.findall(run.data))))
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
        for block in reply["content"]:
            self._read_block(block)
            self._blocks.has_half_call |= isinstance(block.get("input"), str) and is_half(block["input"])
            if block["type"] != "tool_use" or block not in kept:
                kept.append(block)
        self._read_stop(reply)
        if self._hides_cut_call and kept and kept[-1]["type"] == "tool_use":
            kept.pop()
        self._set(reply, "content", kept)

    @property
    def _hides_cut_call(self) -> bool:
        """What Messages shows of a call that a limit cut would look whole in another dialect."""
        return self.was_cut_short and self._expected.is_translated

    def _read(self, kind: str, payload: Json) -> list[Json]:
        """The payloads that stand for this one."""
        if kind == "message_start":
            return self._read_start(payload)
        before = [] if self._has_started else self._read_start(self._start())
        if kind in (START, DELTA, STOP):
            if kind == START:
                self._read_block(payload["content_block"])
            elif kind == DELTA:
                self._hear(payload["delta"])
            return before + self._blocks.feed(payload)
        if kind == "message_delta":
            self._set(payload, "delta", payload.get("delta") or {})
            before += self._stop(payload) if payload["delta"].get("stop_reason") else []
        elif kind == "message_stop":
            if not self.has_stopped:
                closing = {"type": "message_delta", "delta": {"stop_reason": None, "stop_sequence": None}}
                before += [*self._stop(closing), closing]
            self.finished = True
        return [*before, payload]

    def _read_start(self, payload: Json) -> list[Json]:
        self._has_started = True
        message = payload["message"]
        content = message.get("content") or []
        self._id = message.get("id")
        self._set(message, "content", content)
        self._set(message, "usage", message.get("usage") or {"input_tokens": 0, "output_tokens": 0})
        for block in content:
            self._read_block(block)
        if not self._expected.is_translated:
            self._blocks.count = len(content)
            return [payload]
        steps = [step for block in content for step in ({"type": START, "content_block": block}, {"type": STOP})]
        return [payload, *(out for step in steps for out in self._blocks.feed(step))]

    def _read_block(self, block: Json) -> None:
        self.is_thinking |= block["type"] == "thinking"
        self._hear(block)
        if block["type"] != "tool_use":
            return
        self._set(block, "id", block.get("id") or self._call_id(self._calls))
        self._calls += 1
        given = block.get("input") or {}
        self._set(block, "input", (value_of(given) or given) if isinstance(given, str) else given)

    def _hear(self, holder: Json) -> None:
        """Any block or delta is output, but for blank text or thinking."""
        if not self.has_output:
            is_prose = str(holder.get("type")).startswith(("text", "thinking"))
            said = holder.get("text") or holder.get("thinking") or holder.get("signature") or ""
            self.has_output = not is_prose or bool(said.strip())

    def _stop(self, payload: Json) -> list[Json]:
        """Returns what must come before it."""
        if not payload["delta"]["stop_reason"]:
            self._blocks.has_half_call |= self._blocks.has_blank_call
        before = self._blocks.settle()
        self._read_stop(payload["delta"])
        self._set(payload, "usage", payload.get("usage") or {"output_tokens": 0})
        return before

    def _read_stop(self, holder: Json) -> None:
        given = holder.get("stop_reason") or "end_turn"
        reason = _SYNONYMS.get(given, given)
        if reason == "error" or (reason == _BROKE_SCHEMA and self._expected.is_translated):
            raise faults.stopped_by(reason)  # Only Messages has a word that tells the client to discard the reply.
        self.was_cut_short = reason in (*_CUT_SHORT, _BROKE_SCHEMA)
        if self._blocks.has_half_call and (reason in ("stop_sequence", "pause_turn") or not self.was_cut_short):
            raise faults.half_a_call()
        self._set(holder, "stop_reason", "tool_use" if reason == "end_turn" and self._calls else reason)
        self.stop_reason = str(holder["stop_reason"])
        self.calls_tools = self.stop_reason == "tool_use"
        self.has_stopped = True

    def _start(self) -> Json:
        message = {"id": f"msg_{self._expected.request_id}", "type": "message", "role": "assistant", "model": ""}
        return {"type": "message_start", "message": message}

    def _release(self, last: list[sse.Event]) -> list[sse.Event]:
        events = self._held + last
        self._held = []
        if self._hides_cut_call and self._blocks.ends_in_call:
            ends = [at for at, event in enumerate(events) if event.name == STOP]
            return [event for at, event in enumerate(events) if at not in ends[-1:]]
        return events
