"""For a client that sent no tools but had them restored: holds the reply until its first text, and passes no call."""

from typing import Any

from shared import sse, wire
from shared.dialects import CHAT, MESSAGES, Dialect
from shared.wire import Json


class TextOnly:
    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._held: list[sse.Event] = []
        self._hidden: set[int] = set()  # Indexes of the blocks or items that are calls.
        self.spoke = False

    def feed(self, event: sse.Event) -> list[sse.Event]:
        if event.data.startswith(b"{"):
            given = wire.loads(event.data)
            payload = self._chunk(given) if self._dialect is CHAT else self._event(given)
            if payload is None:
                return []
            event = sse.Event(event.name, wire.dumps(payload))
        self._held.append(event)
        if not self.spoke:
            return []
        events = self._held
        self._held = []
        return events

    def whole(self, reply: Json) -> Json:
        if self._dialect is CHAT:
            return self._chunk(reply)
        name = "content" if self._dialect is MESSAGES else "output"
        kept = [block for block in reply.get(name) or [] if not _is_call(block)]
        parts = [
            part for block in kept for part in (block.get("content") if block.get("type") == "message" else [block])
        ]
        self._hear(*(part.get("text") or part.get("refusal") for part in parts))
        return _as_answer(reply | {name: kept})

    def _chunk(self, chunk: Json) -> Json:
        for choice in chunk.get("choices") or []:
            said = choice.get("delta") or choice.get("message") or {}
            said.pop("tool_calls", None)
            self._hear(said.get("content"), said.get("refusal"))
            if choice.get("finish_reason") == "tool_calls":
                choice["finish_reason"] = "stop"
        return chunk

    def _event(self, event: Json) -> Json | None:
        name = "index" if self._dialect is MESSAGES else "output_index"
        index = event.get(name)
        delta = event.get("delta")
        opened = event.get("content_block") or event.get("item") or {}
        if _is_call(opened) and index is not None:
            self._hidden.add(index)
        if index in self._hidden:
            return None
        if index is not None:
            event[name] = index - sum(hidden < index for hidden in self._hidden)
        if isinstance(delta, dict):
            self._hear(delta.get("text"))
            event["delta"] = _as_answer(delta)
        elif event.get("type") in ("response.output_text.delta", "response.refusal.delta"):
            self._hear(delta)
        if isinstance(event.get("response"), dict):
            event["response"] = self.whole(event["response"])
        self._hear(opened.get("text"))
        return event

    def _hear(self, *texts: Any) -> None:
        self.spoke = self.spoke or any(str(text).strip() for text in texts if text)


def _is_call(block: Json) -> bool:
    return str(block.get("type")).endswith(("tool_use", "_call"))


def _as_answer(holder: Json) -> Json:
    return holder | {"stop_reason": "end_turn"} if holder.get("stop_reason") == "tool_use" else holder
