"""A Messages reply as Responses."""

from itertools import count

from xxhash import xxh3_128_hexdigest

from shared import sse, wire
from shared.config.providers import Provider
from shared.dialects import MESSAGES, Dialect
from shared.wire import Json
from workers.pipeline.history.request import Request
from workers.pipeline.translate import echo
from workers.pipeline.translate.errors import ReplyFailed
from workers.pipeline.translate.responses_to_messages import tools
from workers.pipeline.translate.responses_to_messages.output import Call, Output, Reasoning, Text
from workers.pipeline.translate.usage import TokenCounts

_INCOMPLETE = {
    "max_tokens": "max_output_tokens",
    "model_context_window_exceeded": "max_output_tokens",
    "refusal": "content_filter",
}
_STREAMED = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}


class ResponsesReply:
    """`author` is the dialect in which the provider wrote the reply."""

    def __init__(
        self, request: Request, provider: Provider, model: str, created: int, author: Dialect = MESSAGES
    ) -> None:
        self._origin = (provider.name, author)
        self._tools = tools.offer(request).declared
        self._salt = [created, len(request.turns)]  # Some servers give every reply one id.
        self._head: Json = {
            "object": "response",
            "created_at": created,
            "model": model,
            "error": None,
            "incomplete_details": None,
            "parallel_tool_calls": request.get("parallel_tool_calls") is not False,
            "tool_choice": request.get("tool_choice") or "auto",
            "tools": [],
        }
        self._id = ""
        self._outputs: list[Output] = []
        self._live: Output | None = None
        self._usage = TokenCounts(MESSAGES, provider)
        self._cut_by: str | None = None
        self._sequence = count()
        self.ended = False

    def feed(self, event: sse.Event) -> list[sse.Event]:
        return [
            sse.named(made | {"type": f"response.{made['type']}", "sequence_number": next(self._sequence)})
            for made in self._read(wire.loads(event.data))
        ]

    def whole(self, body: Json) -> Json:
        if body.get("error"):
            raise ReplyFailed(body)
        self._begin(body)
        for block in body["content"]:
            self._open(block)
            self._close()
        self._end()
        return self._response()

    def message(self) -> Json:
        """Its first text or call."""
        return next((item for item in self._items() if item["type"] != "reasoning"), {})

    def kept(self) -> Json | None:
        return None

    def _read(self, payload: Json) -> list[Json]:
        kind = payload.get("type")
        if payload.get("error"):
            raise ReplyFailed(payload)
        if kind == "message_start":
            return self._begin(payload["message"])
        if kind == "content_block_start":
            return self._open(payload["content_block"])
        if kind == "content_block_delta":
            return self._add(payload["delta"])
        if kind == "content_block_stop":
            return self._close()
        if kind == "message_delta":
            self._cut_by = _INCOMPLETE.get(payload["delta"].get("stop_reason"), self._cut_by)
            self._usage.read(payload)
        return self._end() if kind == "message_stop" else []

    def _begin(self, message: Json) -> list[Json]:
        self._id = xxh3_128_hexdigest(wire.dumps([message.get("id"), *self._salt]))
        self._head["id"] = f"resp_{self._id}"
        self._cut_by = _INCOMPLETE.get(message.get("stop_reason") or "")
        self._usage.read(message)
        started: Json = self._head | {"status": "in_progress", "output": [], "usage": None}
        return [{"type": "created", "response": started}, {"type": "in_progress", "response": started}]

    def _open(self, block: Json) -> list[Json]:
        # A call with no streamed input was not cut off, if the reply goes on after it.
        events = [event for output in self._outputs if not (output.done or output.pieces) for event in output.close()]
        kind = block["type"]
        place = (dict(block), len(self._outputs), self._id)
        if kind == "tool_use":
            self._live = Call(*place, self._tools.get(block["name"]) or tools.Declared("function", block["name"]))
        elif kind in echo.THINKING:
            self._live = Reasoning(*place)
        elif kind == "text":
            self._live = Text(*place)
        else:
            return events
        self._outputs.append(self._live)
        events += self._live.open()
        return events + self._live.add(block[kind]) if block.get(kind) else events

    def _add(self, delta: Json) -> list[Json]:
        if not self._live:
            return []
        if delta["type"] == "signature_delta":
            self._live.block["signature"] = (self._live.block.get("signature") or "") + delta["signature"]
        piece = delta.get(_STREAMED.get(delta["type"], ""))
        return self._live.add(piece) if piece else []

    def _close(self) -> list[Json]:
        output = self._live
        self._live = None
        if isinstance(output, Reasoning):
            block = output.block | {"thinking": output.said} if output.block["type"] == "thinking" else output.block
            output.sealed = echo.seal(block, *self._origin)
        if not output or (isinstance(output, Call) and not output.is_whole):
            return []
        return output.close()

    def _end(self) -> list[Json]:
        """A client runs each call that is finished, so one that was cut off never is."""
        self.ended = True
        waiting = [] if self._cut_by else [output for output in self._outputs if not output.done]
        events = [event for output in waiting for event in output.close()]
        response = self._response()
        return [*events, {"type": response["status"], "response": response}]

    def _items(self) -> list[Json]:
        return [output.done for output in self._outputs if output.done]

    def _response(self) -> Json:
        response = self._head | {"status": "completed", "output": self._items(), "usage": self._usage.for_responses()}
        if self._cut_by:
            response |= {"status": "incomplete", "incomplete_details": {"reason": self._cut_by}}
        return response
