"""Mends a Responses reply. Codex takes items only from `output_item.done`, and runs each call as it gets it."""

from typing import Any

from shared import sse
from shared.wire import Json, objects
from workers.pipeline.reply import faults
from workers.pipeline.reply.arguments import is_half
from workers.pipeline.reply.chat_calls import text_of
from workers.pipeline.reply.mender import Expected, Mender

_ENDINGS = ("response.completed", "response.incomplete", "response.failed", "response.done")
_CALLS = ("function_call", "custom_tool_call")
_DETAILS = {"input_tokens_details": "cached_tokens", "output_tokens_details": "reasoning_tokens"}


class ResponsesMender(Mender):
    def __init__(self, expected: Expected) -> None:
        super().__init__(expected)
        self._added: list[Json] = []
        self._done: list[Json] = []
        self._has_half_call = False

    def feed(self, event: sse.Event, payload: Json) -> list[sse.Event]:
        changes = self.changes
        kind = payload.get("type") or event.name
        self._set(payload, "type", kind)
        before = []
        if kind.endswith(".delta"):
            self.has_output = self.has_output or bool(str(payload.get("delta") or "").strip())
        elif kind == "response.output_item.added":
            self._added.append(payload["item"])
            self._hear(payload["item"])
        elif kind == "response.output_item.done":
            if not self._accept(payload["item"], self._done):
                return []
        elif kind in _ENDINGS:
            before = self._finish(payload)
        return [*before, sse.named(payload) if self.changes != changes or event.name != kind else event]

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
        self.has_stopped = True

    def _finish(self, payload: Json) -> list[sse.Event]:
        """Returns the events of the items that only the last event holds."""
        response = payload["response"]
        if payload["type"] == "response.failed":
            raise faults.ProviderError(response)
        is_incomplete = payload["type"] == "response.incomplete" or response.get("status") == "incomplete"
        self._set(payload, "type", "response.incomplete" if is_incomplete else "response.completed")
        if response.get("status") not in ("failed", "cancelled"):
            self._set(response, "status", "incomplete" if is_incomplete else "completed")
        self._set(response, "output", response.get("output") or list(self._done))
        self.whole(response)
        events = []
        for index, item in enumerate(response["output"]):
            if not _is_among(item, self._done) and not _is_half_a_call(item):
                steps = ["done"] if _is_among(item, self._added) else ["added", "done"]
                events += [{"type": f"response.output_item.{s}", "output_index": index, "item": item} for s in steps]
        calls = [item for item in self._added if item.get("type") in _CALLS]
        if not is_incomplete and not all(_is_among(call, [*self._done, *response["output"]]) for call in calls):
            raise faults.half_a_call()
        self.finished = True
        return list(map(sse.named, events))

    def _accept(self, item: Json, earlier: list[Json]) -> bool:
        """Add a finished item to the earlier ones, unless it is half a call or restates one."""
        kind = item.get("type")
        if _is_half_a_call(item):
            self._has_half_call = True
            return False
        if kind == "function_call":
            arguments = text_of(item.get("arguments"))
            self._set(item, "arguments", arguments if arguments.strip() else "{}")
            self._set(item, "call_id", item.get("call_id") or item.get("id") or self._call_id(len(earlier)))
        elif kind == "reasoning":
            self._set(item, "summary", item.get("summary") or [])
        if kind in _CALLS and any(_call(item) == _call(other) for other in earlier):
            return False
        self._hear(item)
        self.has_output |= kind == "reasoning" and any(map(item.get, ("summary", "content", "encrypted_content")))
        self.calls_tools = str(kind).endswith("_call")
        earlier.append(item)
        return True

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


def _is_half_a_call(item: Json) -> bool:
    if item.get("type") not in _CALLS:
        return False
    return item.get("status") == "incomplete" or is_half(text_of(item.get("arguments")))


def _call(item: Json) -> list[Any]:
    return [item.get(name) for name in ("call_id", "name", "arguments", "input")]


def _is_among(item: Json, others: list[Json]) -> bool:
    """Some servers give an item a new id in each event, so only a call is told from others of its kind."""
    alike = [other for other in others if other.get("type") == item.get("type")]
    if item.get("type") not in _CALLS:
        return bool(alike)
    return any(not other.get("call_id") or item.get("call_id") in (None, other["call_id"]) for other in alike)
