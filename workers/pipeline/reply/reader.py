"""Reads what Kedge needs from a reply as it passes: its usage, how it ended, and whether it did."""

from typing import Any, NamedTuple

from shared import sse, wire
from shared.config.providers import Provider
from shared.dialects import Dialect
from shared.dialects.errors import Refusal, error_message, status_of
from shared.usage.record import Tokens
from shared.wire import Json

_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete")


class _Counts(NamedTuple):
    prompt: int | None
    output: int | None
    read: int | None
    write: int | None
    long: int | None


class ReplyReader:
    def __init__(self, dialect: Dialect, provider: Provider) -> None:
        self._dialect = dialect
        self._reads = (dialect.cache_read_path, *provider.cache_read_fields)
        self._writes = (dialect.cache_write_path, *provider.cache_write_fields)
        self._reply: Json = {}  # Its top-level fields so far.
        self._usage: Json = {}
        self._counted: _Counts | None = None
        self.events = 0
        self.calls_tools = False
        self.finished = False
        self.error: int | None = None  # The HTTP status that an error event stands for.
        self.only_usage = False  # The last event was a Chat chunk with nothing else in it.

    def see(self, event: sse.Event) -> None:
        self.events += event.data.count(b"\n\n") or 1
        self.only_usage = False
        if isinstance(event, sse.Run) or event.name.endswith((".delta", "_block_delta", "_block_start", "_block_stop")):
            return
        if event.data.strip() == sse.DONE.data:
            self.finished = self._dialect.ends_with_done  # Proxies add it to the other dialects, even to a cut stream.
            return
        try:
            payload = wire.loads(event.data)
        except (ValueError, RecursionError):
            return
        if not isinstance(payload, dict):
            return
        kind = payload.get("type")
        error = _at(payload, "response.error") if kind == "response.failed" else payload.get("error")
        if error or kind in ("error", "response.failed"):
            self.error = status_of(error if isinstance(error, dict) else payload)
        self.finished = self.error is not None or kind in _LAST_EVENTS
        self.only_usage = payload.get("choices") == [] and bool(payload.get("usage"))
        self.whole(payload.get("message") or payload.get("response") or payload)

    def read_body(self, body: bytes) -> Json:
        """Read a reply that was not streamed. Raises `Refusal` for an error that a server sent with a 200."""
        reply: Json = wire.loads(body)
        if (error := reply.get("error")) and "output" not in reply:
            raise Refusal(status_of(error) if isinstance(error, dict) else 502, error_message(body))
        self.whole(reply)
        return reply

    def whole(self, reply: Any) -> None:
        if not isinstance(reply, dict):
            return
        self._reply |= reply
        if isinstance(usage := reply.get("usage"), dict):
            # Later counts are cumulative, and may be null.
            self._usage |= {name: count for name, count in usage.items() if count is not None}
        self._counted = None
        for path in self._dialect.stop_paths:
            self.calls_tools |= str(_at(reply, path)).endswith(("tool_use", "tool_calls", "_call"))

    @property
    def id(self) -> str:
        return str(self._reply.get("id") or "")

    @property
    def has_usage(self) -> bool:
        return bool(self._usage)

    @property
    def reports_cache(self) -> bool:
        counts = self._counts()
        return counts.read is not None or counts.write is not None

    def tokens(self, *, long: bool) -> Tokens:
        """`long` is the lifetime that was asked for; it counts where the reply does not split its writes."""
        counts = self._counts()
        prompt = counts.prompt or 0
        output = counts.output or 0
        read = counts.read or 0
        write = counts.write or 0
        fresh = max(0, prompt - read - write) if self._dialect.input_includes_cache else prompt
        steps = self._usage.get("iterations")
        for step in steps if isinstance(steps, list) else ():
            if _at(step, "type") == "compaction":  # Billed, but left out of the totals.
                names = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
                extra = [_whole_number(step.get(name)) or 0 for name in names]
                fresh = fresh + extra[0]
                read = read + extra[1]
                write = write + extra[2]
                output = output + extra[3]
        return Tokens(fresh, read, write, min(write, write * long if counts.long is None else counts.long), output)

    def _counts(self) -> _Counts:
        def first(*paths: str) -> int | None:
            for path in paths:
                if (count := _whole_number(_at(reply, path))) is not None:
                    return count
            return None

        if not self._counted:
            reply = self._reply | {"usage": self._usage}
            self._counted = _Counts(
                prompt=first("usage.input_tokens", "usage.prompt_tokens"),
                output=first("usage.output_tokens", "usage.completion_tokens"),
                read=first(*self._reads),
                write=first(*self._writes),
                long=first("usage.cache_creation.ephemeral_1h_input_tokens"),
            )
        return self._counted


def _whole_number(value: Any) -> int | None:
    return value if type(value) is int and 0 <= value < 2**40 else None


def _at(value: Any, path: str) -> Any:
    for step in path.split("."):
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and value and step in ("0", "-1"):
            value = value[int(step)]
        else:
            return None
    return value
