"""One request to one provider: send it, pass the reply on, and say how it ended."""

from collections.abc import Callable
from dataclasses import dataclass

from shared import sse, wire
from shared.dialects.errors import Refusal, error_event, error_message
from shared.usage.record import OutcomeKind
from workers.keep_warm import KeepWarm
from workers.pipeline.accounting.outcome import Outcome
from workers.pipeline.cache.trail import Trail
from workers.pipeline.call import Call
from workers.pipeline.planning.headers import route_headers
from workers.pipeline.planning.plan import Plan
from workers.pipeline.reply.reader import ReplyReader
from workers.pipeline.rewrite import Rewriter
from workers.recorder import Recorder
from workers.sink import Sink
from workers.state.budgets import Hold
from workers.state.headroom import Headroom
from workers.state.prefixes import Prefixes
from workers.transports import Outgoing, Response, Transport
from workers.transports.failure import Failure


class NoTextReply(Exception):
    """A call with restored tools was answered with no text. The client has seen nothing of that."""


@dataclass(frozen=True)
class Attempt:
    call: Call
    plan: Plan
    reason: str  # Why this target.
    patience: float  # Seconds to wait on a shared prefix that another call is writing.
    is_extra: bool = False  # Only Kedge would have made it.


@dataclass(frozen=True)
class Sender:
    """What the exchanges of one gateway have in common."""

    transport: Transport
    recorder: Recorder
    prefixes: Prefixes
    headroom: Headroom
    keep_warm: KeepWarm
    clock: Callable[[], float]

    async def send(self, attempt: Attempt, sink: Sink) -> None:
        """Raises `Failure` or `NoTextReply` only while the client has had no part of the reply."""
        leading: list[str] = []
        try:
            await self.prefixes.take_turn(attempt.call, attempt.plan, attempt.patience, leading)
            sink.confirm()
            hold = await self.recorder.reserve(attempt.call, attempt.plan)
            await Exchange(self, attempt, sink, hold, leading).run()
        finally:
            self.prefixes.release(leading, attempt.plan, written=False)


class Exchange:
    def __init__(self, sender: Sender, attempt: Attempt, sink: Sink, hold: Hold | None, leading: list[str]) -> None:
        self._sender = sender
        self._attempt = attempt
        self._sink = sink
        self._hold = hold
        self._leading = leading  # The shared prefixes on which other calls wait for this one.
        self._call = attempt.call
        self._plan = attempt.plan
        self._dialect = attempt.plan.request.dialect
        self._reader = ReplyReader(self._dialect, attempt.plan.target.provider)
        self._rewriter = Rewriter(attempt.call, attempt.plan)
        self._began = self._answered = sender.clock()
        self._status = 0
        self._head: dict[str, str] | None = {}  # The reply's headers, until they are sent.
        self._outcome: Outcome | None = None

    async def run(self) -> None:
        try:
            async with self._sender.transport.open(self._plan.target, Outgoing.of(self._plan)) as response:
                await self._relay(response)
        except Failure as failure:
            if failure.answered:
                self._status = failure.status
            self._conclude("failed")
            if self._head is not None:
                raise
            event = error_event(self._call.envelope.dialect, failure.status, error_message(failure.body))
            await self._send(event.encode(), last=True)
        except NoTextReply:
            self._conclude("ok", leaves_trail=False)
            raise
        finally:
            self._conclude("cancelled")
            assert self._outcome
            self._sender.recorder.meter(self._outcome)

    async def _relay(self, response: Response) -> None:
        self._status = response.status
        self._sender.headroom.note(self._plan.target, response.headers)
        ending = await self._read(response)
        trail = self._conclude("failed" if self._reader.error or self._rewriter.failed else "ok")
        await self._send(ending, last=True)
        if trail:
            self._sender.keep_warm.hold(self._call, self._plan, trail)
        await response.finish()

    async def _read(self, response: Response) -> bytes:
        """Pass on all of the reply but its end, which is returned."""
        streams = self._plan.request.get("stream") and response.content_type != "application/json"
        self._head = response.headers | route_headers(self._plan.target, self._attempt.reason, self._plan.dropped)
        self._head["content-type"] = "text/event-stream" if streams else "application/json"
        try:
            ending = await (self._stream(response) if streams else self._whole(response))
        except wire.MALFORMED:
            raise Failure.of(self._dialect, 502, "The provider's reply is not valid in its dialect.") from None
        except Refusal as refusal:
            raise Failure(refusal.status, refusal.body(self._dialect), response.headers) from None
        if self._rewriter.awaits_text:
            raise NoTextReply
        return ending

    async def _whole(self, response: Response) -> bytes:
        body = await response.whole()
        reply = self._reader.read_body(body)
        self._begin()
        return self._rewriter.whole(reply, body)

    async def _stream(self, response: Response) -> bytes:
        reader = self._reader
        begun = False
        async for events in response.events(self._rewriter.opaque):
            passed: list[sse.Event] = []
            for event in events:
                reader.see(event)
                if reader.error and (not begun or self._rewriter.awaits_text):
                    raise Failure(reader.error, event.data, response.headers)
                if not begun and event.name != "ping":
                    begun = True
                    self._begin()
                if begun and (event != sse.DONE or self._dialect.ends_with_done):
                    passed += self._rewriter.feed(event, only_usage=reader.only_usage)
                if reader.finished or self._rewriter.failed:
                    return b"".join([event.encode() for event in passed])
            if passed:
                await self._send(b"".join([event.encode() for event in passed]), last=False)
        raise Failure.of(self._dialect, 502, "The provider's stream ended before the reply did.")

    def _begin(self) -> None:
        """The reply has begun, so what this call wrote can be read."""
        self._answered = self._sender.clock()
        self._sender.prefixes.release(self._leading, self._plan, written=True)

    async def _send(self, data: bytes, *, last: bool) -> None:
        head = self._head
        self._head = None
        await self._sink.send(data, last=last, status=self._status if head else 0, headers=head)

    def _conclude(self, kind: OutcomeKind, *, leaves_trail: bool = True) -> Trail | None:
        """The first ending counts."""
        if self._outcome:
            return None
        self._outcome = Outcome(
            call=self._call,
            plan=self._plan,
            reader=self._reader,
            kind=kind,
            status=self._status,
            began=self._began,
            answered=self._answered,
            is_extra=self._attempt.is_extra,
            kept=self._rewriter.kept,
        )
        self._sender.recorder.settle(self._outcome, self._hold)
        return self._sender.recorder.store(self._outcome) if leaves_trail else None
