"""One block of a Messages reply as an item of a response, with the events that stream it."""

from dataclasses import dataclass, field

from shared import wire
from shared.wire import Json
from workers.pipeline.translate import custom_tools
from workers.pipeline.translate.content import tool_input
from workers.pipeline.translate.responses_to_messages.tools import SEARCH, Declared


@dataclass
class Output:
    """Each method gives events without `response.` before their type."""

    block: Json
    index: int
    reply_id: str
    pieces: list[str] = field(default_factory=list)
    done: Json | None = None  # The item, once it is whole.

    @property
    def said(self) -> str:
        return "".join(self.pieces)

    def open(self) -> list[Json]:
        raise NotImplementedError

    def add(self, piece: str) -> list[Json]:
        raise NotImplementedError

    def close(self) -> list[Json]:
        raise NotImplementedError

    def _id(self, prefix: str) -> str:
        return f"{prefix}_{self.reply_id}{self.index}"

    def _added(self, item: Json) -> Json:
        return {"type": "output_item.added", "output_index": self.index, "item": item}

    def _finished(self, item: Json) -> Json:
        self.done = item
        return {"type": "output_item.done", "output_index": self.index, "item": item}


class Text(Output):
    def open(self) -> list[Json]:
        return [self._added(self._item("in_progress", [])), self._event("content_part.added", part=self._part())]

    def add(self, piece: str) -> list[Json]:
        self.pieces.append(piece)
        return [self._event("output_text.delta", delta=piece, logprobs=[])]

    def close(self) -> list[Json]:
        return [
            self._event("output_text.done", text=self.said, logprobs=[]),
            self._event("content_part.done", part=self._part()),
            self._finished(self._item("completed", [self._part()])),
        ]

    def _part(self) -> Json:
        return {"type": "output_text", "text": self.said, "annotations": []}

    def _item(self, status: str, content: list[Json]) -> Json:
        return {"type": "message", "id": self._id("msg"), "role": "assistant", "status": status, "content": content}

    def _event(self, kind: str, **fields: object) -> Json:
        return {"type": kind, "item_id": self._id("msg"), "output_index": self.index, "content_index": 0, **fields}


class Reasoning(Output):
    sealed = ""  # Set it before `close`.

    def open(self) -> list[Json]:
        return [self._added(self._item([]))]

    def add(self, piece: str) -> list[Json]:
        opening = [] if self.pieces else [self._event("reasoning_summary_part.added", part=self._part())]
        self.pieces.append(piece)
        return [*opening, self._event("reasoning_summary_text.delta", delta=piece)]

    def close(self) -> list[Json]:
        if not self.pieces:
            return [self._finished(self._item([]) | {"encrypted_content": self.sealed})]
        return [
            self._event("reasoning_summary_text.done", text=self.said),
            self._event("reasoning_summary_part.done", part=self._part()),
            self._finished(self._item([self._part()]) | {"encrypted_content": self.sealed}),
        ]

    def _part(self) -> Json:
        return {"type": "summary_text", "text": self.said}

    def _item(self, summary: list[Json]) -> Json:
        return {"type": "reasoning", "id": self._id("rs"), "summary": summary}

    def _event(self, kind: str, **fields: object) -> Json:
        return {"type": kind, "item_id": self._id("rs"), "output_index": self.index, "summary_index": 0, **fields}


_CALL_FORMS = {  # By the kind of tool: the item's type, its id's prefix, and its field for the input.
    "function": ("function_call", "fc", "arguments"),
    "custom": ("custom_tool_call", "ctc", "input"),
    SEARCH: ("tool_search_call", "tsc", "arguments"),
}


class Call(Output):
    """Only a function's input is streamed as it comes. The others' must be unwrapped first."""

    def __init__(self, block: Json, index: int, reply_id: str, tool: Declared) -> None:
        super().__init__(block, index, reply_id)
        self._tool = tool
        self._type, prefix, self._field = _CALL_FORMS[tool.kind]
        self._item_id = self._id(prefix)

    @property
    def is_whole(self) -> bool:
        try:
            return isinstance(wire.loads(self.said), dict)
        except ValueError:
            return False

    def open(self) -> list[Json]:
        return [self._added(self._item("in_progress", {} if self._tool.kind == SEARCH else ""))]

    def add(self, piece: str) -> list[Json]:
        self.pieces.append(piece)
        return [self._event("delta", delta=piece)] if self._tool.kind == "function" else []

    def close(self) -> list[Json]:
        events = [] if self.said.strip() else self.add(wire.dumps_text(self.block.get("input") or {}))
        if self._tool.kind == SEARCH:
            return [self._finished(self._item("completed", tool_input(self.said)))]
        given = self.said
        if self._tool.kind == "custom":
            given = custom_tools.unwrapped(given)
            events = [self._event("delta", delta=given)]
        ending = self._event("done", name=self._tool.name, **{self._field: given})
        return [*events, ending, self._finished(self._item("completed", given))]

    def _item(self, status: str, given: str | Json) -> Json:
        item = {"type": self._type, "id": self._item_id, "status": status, "call_id": self.block["id"]}
        if self._tool.kind == SEARCH:
            return item | {"execution": "client", self._field: given}
        namespace = {"namespace": self._tool.namespace} if self._tool.namespace else {}
        return item | {"name": self._tool.name, **namespace, self._field: given}

    def _event(self, step: str, **fields: object) -> Json:
        kind = f"{self._type}_{self._field}.{step}"
        return {"type": kind, "item_id": self._item_id, "output_index": self.index, **fields}
