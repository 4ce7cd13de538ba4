"""The items of one Responses stream as OpenAI sends them: numbered from 0, each added once and then done."""

from dataclasses import dataclass, field
from typing import Any

from shared.wire import Json
from workers.pipeline.reply.arguments import value_of

ADDED = "response.output_item.added"
DONE = "response.output_item.done"
CALLS = ("function_call", "custom_tool_call")
_PIECES = ("response.output_text.delta", "response.function_call_arguments.delta")


@dataclass(eq=False)
class _Item:
    opening: Json
    place: Any  # The provider's index for it, or else its id.
    index: int | None = None  # As the client counts. A call that may only restate another has none until it is done.
    pieces: list[str] = field(default_factory=list)

    def is_like(self, item: Json) -> bool:
        """Some servers give an item a new id in each event, so only a call is told from others of its kind."""
        ids = {self.opening.get("call_id"), item.get("call_id")} - {None, ""}
        return self.opening.get("type") == item.get("type") and len(ids) < 2


class Items:
    """Each method gives the payloads to send now. One that needs no change is the object that was given."""

    def __init__(self, message_id: str) -> None:
        self._message_id = message_id
        self._call_ids: set[str] = set()
        self._count = 0
        self.open: list[_Item] = []

    def add(self, payload: Json) -> list[Json]:
        item = _Item(payload["item"], _place(payload))
        self.open.append(item)
        if item.opening.get("type") not in CALLS or item.opening.get("call_id") not in self._call_ids:
            self._number(item)
        return _sent(item, payload)

    def extend(self, payload: Json) -> list[Json]:
        """Any event between an item's first and its last."""
        before = self._add_message(payload) if not self.open and payload["type"] == _PIECES[0] else []
        if not (item := _at(payload, self.open[::-1])):
            return [payload]
        if payload["type"] in _PIECES:
            item.pieces.append(payload.get("delta") or "")
        return before + _sent(item, payload)

    def close(self, payload: Json) -> _Item:
        """The item that this event ends."""
        item = _at(payload, [item for item in self.open if item.is_like(payload["item"])])
        if item:
            self.open.remove(item)
        return item or _Item(payload["item"], None)

    def done(self, item: _Item, payload: Json) -> list[Json]:
        if item.index is not None:
            return _sent(item, payload)
        self._number(item)
        return _sent(item, payload | {"type": ADDED}) + _sent(item, payload)

    def unfinished(self) -> list[Json]:
        """Those that are open, where their deltas say all of them."""
        items = []
        for item in self.open:
            said = "".join(item.pieces)
            if item.opening.get("type") == "message" and said:
                items.append(item.opening | {"status": "completed", "content": [_text(said)]})
            elif item.opening.get("type") == "function_call" and isinstance(value_of(said), dict):
                items.append(item.opening | {"status": "completed", "arguments": said})
        return items

    def _add_message(self, delta: Json) -> list[Json]:
        message_id = delta.get("item_id") or f"{self._message_id}{self._count}"
        message: Json = {"type": "message", "id": message_id, "role": "assistant", "content": []}
        at = {"output_index": delta.get("output_index")}
        part = {"type": "response.content_part.added", "item_id": message_id, "content_index": 0, "part": _text("")}
        return self.add({"type": ADDED, "item": message} | at) + self.extend(part | at)

    def _number(self, item: _Item) -> None:
        item.index = self._count
        self._count += 1
        if call_id := item.opening.get("call_id"):
            self._call_ids.add(call_id)


def _place(payload: Json) -> Any:
    index = payload.get("output_index")
    return (payload.get("item_id") or payload.get("item", {}).get("id")) if index is None else index


def _at(payload: Json, items: list[_Item]) -> _Item | None:
    """The one that the event names, or else the first."""
    place = _place(payload)
    return min(items, key=lambda item: item.place != place, default=None)


def _sent(item: _Item, payload: Json) -> list[Json]:
    if item.index is None:
        return []
    return [payload if payload.get("output_index") == item.index else payload | {"output_index": item.index}]


def _text(said: str) -> Json:
    return {"type": "output_text", "text": said, "annotations": []}
