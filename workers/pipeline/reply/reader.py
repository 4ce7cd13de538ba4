"""Reads a reply as it passes, in its provider's dialect: its usage, whether it has output, and how it really ended."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable

from shared import sse, wire
from shared.config.providers import Provider
from shared.dialects import CHAT, MESSAGES, RESPONSES, Dialect
from shared.dialects.errors import Refusal
from shared.usage.record import Tokens
from shared.wire import Json
from workers.pipeline.reply import faults
from workers.pipeline.reply.chat import ChatMender
from workers.pipeline.reply.framing import FRAMINGS
from workers.pipeline.reply.mender import Expected, Mender
from workers.pipeline.reply.messages import MessagesMender
from workers.pipeline.reply.output_size import OutputSize
from workers.pipeline.reply.responses import ResponsesMender
from workers.pipeline.reply.usage import Usage

_MENDERS: dict[Dialect, Callable[[Expected], Mender]] = {
    MESSAGES: MessagesMender,
    CHAT: ChatMender,
    RESPONSES: ResponsesMender,
}
_PINGS = ("ping", "keepalive")
_NOTHING = re.compile(rb"[\s:]*(?:null|ping|keep-?alive)?", re.IGNORECASE)
_STREAM_START = re.compile(rb"\s*(?:event:|data:|:)")


class MendedReply(dict[str, object]):
    """A whole reply that is no longer what its bytes say."""


class ReplyReader:
    """`feed`, `end` and `read_body` raise `Refusal` where the reply has failed."""

    def __init__(self, dialect: Dialect, provider: Provider, expected: Expected | None = None) -> None:
        self._dialect = dialect
        self._expected = expected or Expected()
        self._has_read = False
        self._is_complete = False  # The provider has sent the reply as a whole object.
        self._size = OutputSize()
        self._error: faults.ProviderError | None = None  # That awaits its `response.failed`.
        self._error_events: list[sse.Event] = []
        self.mender = _MENDERS[dialect](self._expected)
        self.usage = Usage(dialect, provider)
        self.id = ""
        self.model = ""

    def feed(self, event: sse.Event) -> list[sse.Event]:
        """The events that stand for this one in a stream that keeps to its dialect."""
        if isinstance(event, sse.Run):
            return self._feed_run(event)
        data = event.data.strip()
        if data == sse.DONE.data:
            return self.end(is_announced=True)
        try:
            payload, strict = faults.parse(data)
        except Refusal:
            if event.name == "error":
                raise faults.ProviderError({"error": data.decode(errors="replace")}) from None
            if _NOTHING.fullmatch(data) or event.name in _PINGS or self.mender.has_stopped:
                return []  # Nothing of the reply is lost.
            raise
        is_first = not self._has_read
        self._has_read = True
        framing = FRAMINGS[self._dialect]
        if is_first and framing.is_whole(payload) and not payload.get("error"):
            return [out for part in framing.spread(payload) for out in self.feed(sse.unnamed(part))]
        return self._feed_payload(event if strict is data else sse.Event(event.name, strict), payload)

    def end(self, *, is_announced: bool = False) -> list[sse.Event]:
        """The stream has ended. Returns the closing events that it lacks."""
        if self._error:
            raise self._error
        events = self.mender.end(is_announced=is_announced)
        self._check_output()
        return events

    def read_body(self, body: bytes) -> Json:
        """Read a reply that was not asked for as a stream."""
        if _STREAM_START.match(body):
            return MendedReply(self._gather(body))
        reply, strict = faults.parse(body.removeprefix(BOM_UTF8))
        self.whole(reply)
        faults.raise_any_error(reply, strict)
        if not self.usage.counts_output:
            self._size.add(body)
        self.mender.whole(reply)
        self._check_output()
        return MendedReply(reply) if self.mender.changes or strict != body else reply

    def whole(self, reply: object) -> None:
        """Take only the usage of a reply, or of a part of one."""
        if isinstance(reply, dict):
            self.usage.read(reply)
            self.id = str(reply.get("id") or self.id)
            self.model = str(reply.get("model") or self.model)
            self._is_complete = True

    @property
    def may_end(self) -> bool:
        """The provider has said how the reply ends, so a broken connection no longer matters."""
        return self.mender.has_stopped or self._error is not None

    @property
    def calls_tools(self) -> bool:
        return self.mender.calls_tools

    @property
    def has_final_usage(self) -> bool:
        """Whether the provider has counted all of the output."""
        has_ended = self._is_complete or self.mender.has_stopped
        return has_ended and (self.usage.counts_output or not self._size.tokens())

    @property
    def has_usage(self) -> bool:
        return self.usage.is_reported

    @property
    def reports_cache(self) -> bool:
        return self.usage.reports_cache

    @property
    def seen_output_tokens(self) -> int:
        """An estimate, from what has passed."""
        return self._size.tokens()

    def tokens(self, *, long: bool) -> Tokens:
        return self.usage.tokens(long=long)

    def _feed_run(self, run: sse.Run) -> list[sse.Event]:
        events: list[sse.Event] = []
        while run.data and not self.mender.skim(run):
            first, run = run.split()
            events += self.feed(first)
        self._size.add(run.data)
        return [*events, run] if run.data else events

    def _feed_payload(self, event: sse.Event, payload: Json) -> list[sse.Event]:
        try:
            faults.raise_any_error(payload, event.data, event.name)
            if self._error and payload.get("type") != "response.failed":
                return []
            events = self.mender.feed(event, payload)
        except faults.ProviderError as error:
            return self._fail(error, event, payload)
        finally:
            self._meter(event, payload)
        if self.mender.finished:
            self._check_output()
        return events

    def _meter(self, event: sse.Event, payload: Json) -> None:
        holder = payload.get("message") or payload.get("response")
        holder = holder if isinstance(holder, dict) else payload
        if holder.get("usage") or holder.get("timings"):
            self.usage.read(holder, is_opening=payload.get("type") == "message_start")
            self._is_complete |= payload.get("type") == "response.failed"
        self.id = self.id or str(holder.get("id") or "")
        self.model = self.model or str(holder.get("model") or "")
        if "delta" in payload or "choices" in payload:
            self._size.add(event.data)

    def _fail(self, error: faults.ProviderError, event: sse.Event, payload: Json) -> list[sse.Event]:
        if self._dialect is not RESPONSES:
            is_in_dialect = isinstance(payload.get("error"), dict) and (event.name == "error" or self._dialect is CHAT)
            error.events = [event] if is_in_dialect else []
        elif payload.get("type") == "response.failed":
            if not payload["response"].get("error"):
                raise self._error or error
            error.events = [*self._error_events, sse.Event("response.failed", event.data)]
        elif self.mender.has_output:  # A `response.failed` should follow, with the usage and often a better reason.
            self._error = error
            self._error_events = [event]
            return []
        raise error

    def _gather(self, body: bytes) -> Json:
        events: list[sse.Event] = []
        for event in sse.Reader().feed(body + b"\n\n"):
            events += [] if self.mender.finished else self.feed(event)
        events += [] if self.mender.finished else self.end()
        return FRAMINGS[self._dialect].gather([wire.loads(event.data) for event in events if event != sse.DONE])

    def _check_output(self) -> None:
        expected = self._expected
        if self.mender.has_output or self.mender.was_cut_short or not expected.needs_output:
            return
        if not (expected.may_be_silent and self.tokens(long=False).output):
            raise faults.empty()
