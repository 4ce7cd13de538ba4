"""Mends a Responses reply. Codex takes items only from `output_item.done`, and runs each call as it gets it."""

import re
from typing import Any

from shared import sse, wire
from shared.wire import Json, objects
from workers.pipeline.reply import faults
from workers.pipeline.reply.arguments import is_half, value_of
from workers.pipeline.reply.chat_calls import text_of
from workers.pipeline.reply.mender import Expected, Mender
from workers.pipeline.reply.responses_items import ADDED, CALLS, DONE, Items

_ENDINGS = ("response.completed", "response.incomplete", "response.failed", "response.done")
_DELTA = re.compile(rb'"delta": *"((?:[^"\\]++|\\.)*+)"')
_DETAILS = {"input_tokens_details": "cached_tokens", "output_tokens_details": "reasoning_tokens"}


class ResponsesMender(Mender):
    def __init__(self, expected: Expected) -> None:
        super().__init__(expected)
        self._has_started = False
        self._items = Items(f"msg_{expected.request_id}")
        self._done: list[Json] = []
        self._has_half_call = False

    def feed(self, event: sse.Event, payload: Json) -> list[sse.Event]:
        changes = self.changes
        kind = payload.get("type") or event.name
        self._set(payload, "type", kind)
        before = []
        if not self._has_started and kind.startswith("response."):
            self._has_started = True
            before = [] if kind == "response.created" else [self._created(payload)]
        return self._events(before + self._read(kind, payload), event, payload, changes)

    def skim(self, run: sse.Run) -> bool:
        if not super().skim(run) or len(self._items.open) != 1:
            return False
        self._items.open[0].pieces.append(wire.loads(b'"%b"' % b"".join(_DELTA.findall(run.data))))
        return True

    def end(self, *, is_announced: bool) -> list[sse.Event]:
        raise faults.cut_off()  # Only the last event says that no item is to follow.

    def whole(self, reply: Json) -> None:
        status = reply.get("status")
        if status in ("failed", "cancelled") or reply.get("error"):
            raise faults.ProviderError(reply)
        self.was_cut_short = status in ("incomplete", "queued", "in_progress")
        kept: list[Json] = []
        for item in reply.get("output") or []:
            self._accept(item, kept)
        if self._has_half_call and not self.was_cut_short:
            raise faults.half_a_call()
        if reply.get("output") and (self._expected.is_translated or not self._has_half_call):
            self._set(reply, "output", kept)
        if isinstance(reply.get("usage"), dict):
            self._mend_usage(reply["usage"])
        self.stop_reason = str(status or "")
        self.has_stopped = True

    def _created(self, first: Json) -> Json:
        known = first.get("response") or {"id": f"resp_{self._expected.request_id}", "object": "response"}
        return {"type": "response.created", "response": known | {"status": "in_progress", "output": [], "usage": None}}

    def _read(self, kind: str, payload: Json) -> list[Json]:
        """The payloads that stand for this one."""
        if kind in _ENDINGS:
            return [*self._finish(payload), payload]
        if kind == ADDED:
            self._hear(payload["item"])
            return self._items.add(payload)
        if kind == DONE:
            return self._close(payload)
        if kind.endswith(".delta"):
            self.has_output = self.has_output or bool(str(payload.get("delta") or "").strip())
        is_of_an_item = kind.endswith(".delta") or "output_index" in payload or "item_id" in payload
        return self._items.extend(payload) if is_of_an_item else [payload]

    def _close(self, payload: Json) -> list[Json]:
        item = payload["item"]
        streamed = self._items.close(payload)
        if item.get("type") == "function_call" and not item.get("arguments"):
            self._set(item, "arguments", "".join(streamed.pieces))
        is_repeat = streamed.index is None and item in self._done
        return [] if is_repeat or not self._accept(item, self._done) else self._items.done(streamed, payload)

    def _finish(self, payload: Json) -> list[Json]:
        """Returns the events of the items that only the last event holds."""
        response = payload["response"]
        if payload["type"] == "response.failed":
            raise faults.ProviderError(response)
        is_incomplete = payload["type"] == "response.incomplete" or response.get("status") == "incomplete"
        self._set(payload, "type", "response.incomplete" if is_incomplete else "response.completed")
        if response.get("status") not in ("failed", "cancelled"):
            self._set(response, "status", "incomplete" if is_incomplete else "completed")
        self._set(response, "output", response.get("output") or self._done + self._items.unfinished())
        for item in response["output"]:
            if item.get("type") == "function_call" and not item.get("arguments"):
                streamed = (done for done in self._done if done.get("call_id") == item.get("call_id"))
                self._set(item, "arguments", next(streamed, item).get("arguments"))
        self.whole(response)
        missing = [item for item in response["output"] if not _is_among(item, self._done)]
        payloads = [out for item in missing for out in self._close({"type": DONE, "item": item})]
        calls = [item.opening for item in self._items.open if item.opening.get("type") in CALLS]
        if not is_incomplete and not all(_is_among(call, self._done) for call in calls):
            raise faults.half_a_call()
        self.finished = True
        return payloads

    def _accept(self, item: Json, earlier: list[Json]) -> bool:
        """Add a finished item to the earlier ones, unless it is half a call or restates one."""
        kind = item.get("type")
        if self._is_half_a_call(item):
            self._has_half_call = True
            return False
        if kind == "function_call":
            arguments = text_of(item.get("arguments"))
            self._set(item, "arguments", arguments if arguments.strip() else "{}")
            self._set(item, "call_id", item.get("call_id") or item.get("id") or self._call_id(len(earlier)))
        elif kind == "reasoning":
            self._set(item, "summary", item.get("summary") or [])
        if kind in CALLS and any(_call(item) == _call(other) for other in earlier):
            return False
        self._hear(item)
        self.has_output |= kind == "reasoning" and any(map(item.get, ("summary", "content", "encrypted_content")))
        self.calls_tools = str(kind).endswith("_call")
        earlier.append(item)
        return True

    def _is_half_a_call(self, item: Json) -> bool:
        if item.get("type") not in CALLS:
            return False
        unfinished = ("incomplete", "in_progress") if self.was_cut_short else ("incomplete",)
        return item.get("status") in unfinished or is_half(text_of(item.get("arguments")))

    def _hear(self, item: Json) -> None:
        if item.get("type") == "reasoning":
            self.is_thinking = True
        elif item.get("type") == "message":
            said = (part.get("text") or part.get("refusal") or "" for part in objects(item.get("content")))
            self.has_output |= any(text.strip() for text in said)
        else:
            self.has_output = True

    def _mend_usage(self, usage: Json) -> None:
        """Codex makes the paid call again if a count is missing."""
        for name in ("input_tokens", "output_tokens"):
            self._set(usage, name, usage.get(name) or 0)
        self._set(usage, "total_tokens", usage.get("total_tokens") or usage["input_tokens"] + usage["output_tokens"])
        for name, count in _DETAILS.items():
            if isinstance(details := usage.get(name), dict):
                self._set(details, count, details.get(count) or 0)


def _call(item: Json) -> list[Any]:
    arguments = text_of(item.get("arguments"))
    return [item.get("call_id"), item.get("name"), item.get("input"), value_of(arguments) or arguments]


def _is_among(item: Json, others: list[Json]) -> bool:
    """Some servers give an item a new id in each event, so only a call is told from others of its kind."""
    alike = [other for other in others if other.get("type") == item.get("type")]
    if item.get("type") not in CALLS:
        return bool(alike)
    return any(not other.get("call_id") or item.get("call_id") in (None, other["call_id"]) for other in alike)
