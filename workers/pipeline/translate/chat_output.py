"""Writes a Chat Completions reply, whole or in chunks, whichever dialect it came in."""

from shared import sse
from shared.wire import Json
from workers.pipeline.translate.usage import TokenCounts


class ChatOutput:
    def __init__(self, model: str, created: int, counts: TokenCounts, *, shows_usage: bool) -> None:
        self._head: Json = {"id": "", "object": "chat.completion.chunk", "created": created, "model": model}
        self._counts = counts
        self._shows_usage = shows_usage
        self.finish = "stop"

    @property
    def has_begun(self) -> bool:
        return bool(self._head["id"])

    def begin(self, reply_id: object) -> Json:
        """Gives the first delta."""
        self._head["id"] = f"chatcmpl-{reply_id}"
        return {"role": "assistant", "content": ""}

    def chunk(self, delta: Json, finish: str | None = None) -> sse.Event:
        return sse.unnamed(self._head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

    def last_chunks(self) -> list[sse.Event]:
        events = [self.chunk({}, self.finish)]
        if self._shows_usage:
            events.append(sse.unnamed(self._head | {"choices": [], "usage": self._counts.for_chat()}))
        return [*events, sse.DONE]

    def whole(self, message: Json) -> Json:
        choice = {"index": 0, "message": message, "finish_reason": self.finish, "logprobs": None}
        return self._head | {"object": "chat.completion", "choices": [choice], "usage": self._counts.for_chat()}


def chat_message(said: str, reasoning: str, calls: list[Json]) -> Json:
    message: Json = {"role": "assistant", "content": said or (None if calls else "")}
    if reasoning:
        message["reasoning_content"] = reasoning
    if calls:
        message["tool_calls"] = calls
    return message
