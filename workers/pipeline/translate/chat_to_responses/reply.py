"""A Responses reply as Chat Completions."""

from dataclasses import dataclass, field

from shared import sse, wire
from shared.config.providers import Provider
from shared.dialects import RESPONSES
from shared.wire import Json, objects
from workers.pipeline.translate import echo
from workers.pipeline.translate.chat_output import ChatOutput, chat_message
from workers.pipeline.translate.chat_to_responses import layout
from workers.pipeline.translate.errors import ReplyFailed
from workers.pipeline.translate.usage import TokenCounts

_SHOWN_AS = {
    "response.output_text.delta": "content",
    "response.refusal.delta": "content",
    "response.reasoning_summary_text.delta": "reasoning_content",
    "response.reasoning_text.delta": "reasoning_content",
}
_CALL_DELTAS = ("response.function_call_arguments.delta", "response.custom_tool_call_input.delta")
_CALL_FORMS = {"function_call": ("function", "arguments"), "custom_tool_call": ("custom", "input")}


@dataclass
class _Text:
    """One field of the message, to which several items may add."""

    pieces: list[str] = field(default_factory=list)
    is_open: bool = False  # The latest item has added to it.

    def add(self, piece: str) -> str:
        piece = layout.BETWEEN_TEXTS + piece if self.pieces and not self.is_open else piece
        self.pieces.append(piece)
        self.is_open = True
        return piece


@dataclass
class _Call:
    index: int
    item: Json
    pieces: list[str] = field(default_factory=list)

    def written(self, given: str) -> Json:
        kind, name = _CALL_FORMS[self.item["type"]]
        return {"id": self.item["call_id"], "type": kind, kind: {"name": self.item["name"], name: given}}

    def add(self, piece: str) -> Json:
        kind, name = _CALL_FORMS[self.item["type"]]
        self.pieces.append(piece)
        return {"tool_calls": [{"index": self.index, kind: {name: piece}}]}


class ChunkReply:
    def __init__(self, provider: Provider, model: str, created: int, *, shows_usage: bool) -> None:
        self._texts = {"content": _Text(), "reasoning_content": _Text()}
        self._calls: dict[int, _Call] = {}  # By output index.
        self._items: dict[int, Json] = {}
        self._usage = TokenCounts(RESPONSES, provider)
        self._output = ChatOutput(model, created, self._usage, shows_usage=shows_usage)
        self.ended = False

    def feed(self, event: sse.Event) -> list[sse.Event]:
        payload = wire.loads(event.data)
        kind = payload.get("type")
        if kind in ("error", "response.failed"):
            raise ReplyFailed(payload.get("response") or payload)
        deltas = [] if self._output.has_begun else self._begin(payload.get("response") or {})
        if kind not in ("response.completed", "response.incomplete"):
            return list(map(self._output.chunk, deltas + self._read(kind, payload)))
        deltas += self._end(payload["response"])
        return [*map(self._output.chunk, deltas), *self._output.last_chunks()]

    def whole(self, body: Json) -> Json:
        if body.get("error"):
            raise ReplyFailed(body)
        self._begin(body)
        self._end(body)
        return self._output.whole(self.message())

    def message(self) -> Json:
        said = "".join(self._texts["content"].pieces)
        reasoning = "".join(self._texts["reasoning_content"].pieces)
        return chat_message(said, reasoning, [call.written("".join(call.pieces)) for call in self._calls.values()])

    def kept(self) -> Json | None:
        slots = layout.of([self._items[index] for index in sorted(self._items)])
        return echo.keep(RESPONSES, {"turn": {layout.FIELD: slots}}) if slots else None

    def _begin(self, response: Json) -> list[Json]:
        return [self._output.begin(response.get("id", ""))]

    def _read(self, kind: str, payload: Json) -> list[Json]:
        if kind in _SHOWN_AS:
            return self._say(_SHOWN_AS[kind], payload["delta"])
        if kind in _CALL_DELTAS and payload["output_index"] in self._calls:
            return [self._calls[payload["output_index"]].add(payload["delta"])] if payload["delta"] else []
        if kind == "response.reasoning_summary_part.added":
            self._texts["reasoning_content"].is_open = False
        if kind == "response.output_item.added":
            return self._open(payload["output_index"], payload["item"])
        return self._close(payload["output_index"], payload["item"]) if kind == "response.output_item.done" else []

    def _say(self, name: str, piece: str) -> list[Json]:
        return [{name: self._texts[name].add(piece)}] if piece else []

    def _open(self, index: int, item: Json) -> list[Json]:
        if item["type"] not in _CALL_FORMS or index in self._calls:
            return []
        call = self._calls[index] = _Call(len(self._calls), item)
        return [{"tool_calls": [{"index": call.index, **call.written("")}]}]

    def _close(self, index: int, item: Json) -> list[Json]:
        """Whatever of the item no delta has brought."""
        self._items[index] = item
        deltas = self._open(index, item)
        if call := self._calls.get(index):
            given = item.get("input", "") if item["type"] == "custom_tool_call" else item.get("arguments") or "{}"
            rest = given[sum(map(len, call.pieces)) :]
            return [*deltas, call.add(rest)] if rest else deltas
        if item["type"] == "message":
            name = "content"
            said = layout.text_of(item)
        elif item["type"] == "reasoning":
            name = "reasoning_content"
            said = layout.BETWEEN_TEXTS.join(
                part["text"] for part in objects(item.get("summary") or item.get("content"))
            )
        else:
            return []
        deltas = [] if self._texts[name].is_open else self._say(name, said)
        self._texts[name].is_open = False
        return deltas

    def _end(self, response: Json) -> list[Json]:
        unseen = [] if self._items else response["output"]  # A stream need not number them as this list does.
        deltas = [delta for index, item in enumerate(unseen) for delta in self._close(index, item)]
        self._usage.read(response)
        parts = [part for item in self._items.values() for part in objects(item.get("content"))]
        reason = (response.get("incomplete_details") or {}).get("reason")
        if reason == "content_filter" or any(part["type"] == "refusal" for part in parts):
            self._output.finish = "content_filter"
        elif response.get("status") == "incomplete":
            self._output.finish = "length"
        elif self._calls:
            self._output.finish = "tool_calls"
        self.ended = True
        return deltas
