"""A Messages reply as Chat Completions."""

from collections import defaultdict

from shared import sse, wire
from shared.config.providers import Provider
from shared.dialects import MESSAGES
from shared.wire import Json, objects
from workers.pipeline.fit.fields import asks_for_usage
from workers.pipeline.history.request import Request
from workers.pipeline.translate import echo
from workers.pipeline.translate.chat_output import ChatOutput, chat_message
from workers.pipeline.translate.custom_tools import unwrapped
from workers.pipeline.translate.errors import ReplyFailed
from workers.pipeline.translate.usage import TokenCounts

_FINISHES = {
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}
_STREAMED = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}
_SHOWN_AS = {"text": "content", "thinking": "reasoning_content"}


class ChatReply:
    def __init__(self, request: Request, provider: Provider, model: str, created: int) -> None:
        self._openings: dict[int, Json] = {}
        self._pieces: defaultdict[int, defaultdict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        self._calls: dict[int, int] = {}  # A block's index among the calls.
        tools = objects(request.get("tools"))
        self._custom_names = {tool["custom"]["name"] for tool in tools if tool.get("type") == "custom"}
        self._usage = TokenCounts(MESSAGES, provider)
        self._output = ChatOutput(model, created, self._usage, shows_usage=asks_for_usage(request))
        self.ended = False

    def feed(self, event: sse.Event) -> list[sse.Event]:
        payload = wire.loads(event.data)
        kind = payload.get("type")
        index = payload.get("index")
        deltas: list[Json] = []
        if payload.get("error"):
            raise ReplyFailed(payload)
        if kind == "message_start":
            deltas = [self._begin(payload["message"])]
        elif kind == "content_block_start":
            deltas = self._open(index, payload["content_block"])
        elif kind == "content_block_delta" and (key := _STREAMED.get(payload["delta"]["type"])):
            self._pieces[index][key].append(payload["delta"][key])
            deltas = self._show(index, key, payload["delta"][key])
        elif kind == "content_block_stop" and index in self._calls:
            deltas = self._close_call(index)
        elif kind == "message_delta":
            self._note(payload["delta"].get("stop_reason"), payload)
        elif kind == "message_stop":
            self.ended = True
            return self._output.last_chunks()
        return list(map(self._output.chunk, deltas))

    def whole(self, body: Json) -> Json:
        if body.get("error"):
            raise ReplyFailed(body)
        self._begin(body)
        self._openings = dict(enumerate(body["content"]))
        self.ended = True
        return self._output.whole(self.message())

    def message(self) -> Json:
        content = self._content()
        said = "".join(block["text"] for block in content if block["type"] == "text")
        reasoning = "".join(block["thinking"] for block in content if block["type"] == "thinking")
        return chat_message(said, reasoning, [self._call(block) for block in content if block["type"] == "tool_use"])

    def kept(self) -> Json | None:
        content = [block for block in self._content() if block["type"] in ("text", "tool_use", *echo.THINKING)]
        if not any(block["type"] in echo.THINKING for block in content):
            return None
        return echo.keep(MESSAGES, list(map(_slot, content)))

    def _content(self) -> list[Json]:
        return [
            block | {key: (block.get(key) or "") + "".join(pieces) for key, pieces in self._pieces[i].items() if pieces}
            for i, block in self._openings.items()
        ]

    def _begin(self, message: Json) -> Json:
        self._note(message.get("stop_reason"), message)
        return self._output.begin(message.get("id", ""))

    def _note(self, stop_reason: str | None, holder: Json) -> None:
        self._usage.read(holder)
        self._output.finish = _FINISHES.get(stop_reason or "", self._output.finish)

    def _open(self, index: int, block: Json) -> list[Json]:
        self._openings[index] = block
        if block["type"] != "tool_use":
            return self._show(index, block["type"], block.get(block["type"], ""))
        self._calls[index] = len(self._calls)
        return [{"tool_calls": [{"index": self._calls[index], **self._call(block, "")}]}]

    def _close_call(self, index: int) -> list[Json]:
        """Whatever of its input no delta has brought. A custom tool's must be whole to be unwrapped."""
        streamed = "".join(self._pieces[index]["partial_json"])
        arguments = streamed or wire.dumps_text(self._openings[index].get("input") or {})
        if self._is_custom(index):
            return [{"tool_calls": [{"index": self._calls[index], "custom": {"input": unwrapped(arguments)}}]}]
        return [] if streamed else self._show(index, "partial_json", arguments)

    def _is_custom(self, index: int) -> bool:
        return self._openings[index]["name"] in self._custom_names

    def _call(self, block: Json, given: str | None = None) -> Json:
        kind, field = ("custom", "input") if block["name"] in self._custom_names else ("function", "arguments")
        if given is None:
            arguments = wire.dumps_text(block.get("input") or {})
            given = unwrapped(arguments) if kind == "custom" else arguments
        return {"id": block["id"], "type": kind, kind: {"name": block["name"], field: given}}

    def _show(self, index: int, key: str, piece: str) -> list[Json]:
        if piece and key == "partial_json" and index in self._calls and not self._is_custom(index):
            return [{"tool_calls": [{"index": self._calls[index], "function": {"arguments": piece}}]}]
        return [{_SHOWN_AS[key]: piece}] if piece and key in _SHOWN_AS else []


def _slot(block: Json) -> Json | int | None:
    """A block's place in a layout: thinking whole, a text's length, and nothing for a call."""
    if block["type"] in echo.THINKING:
        return block
    return len(block["text"]) if block["type"] == "text" else None
