"""One request to one provider: send it, pass the reply on, and say how it ended."""

from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack
from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace
from redis.exceptions import RedisError

from shared import sse, wire
from shared.dialects import RESPONSES
from shared.dialects.errors import Refusal
from shared.redis.faults import refusal_for
from shared.usage.record import OutcomeKind
from workers.offload import compute_to_the_end
from workers.pipeline.accounting.outcome import Outcome
from workers.pipeline.cache.trail import Trail
from workers.pipeline.call import Call
from workers.pipeline.planning.headers import route_headers
from workers.pipeline.planning.plan import Plan
from workers.pipeline.reply import faults
from workers.pipeline.rewrite import Rewriter
from workers.serving.keep_warm import KeepWarm
from workers.serving.outlet import Outlet
from workers.serving.recorder import Recorder
from workers.serving.whole_reply import read_whole
from workers.sink import Sink
from workers.spending.budgets import Hold
from workers.spending.worst_case import likely_document_tokens
from workers.state.headroom import Headroom
from workers.state.prefixes import Prefixes
from workers.state.saved_context import SavedContext
from workers.transports import Outgoing, Response, Transport
from workers.transports.failure import Failure


class NoTextReply(Exception):
    """A call with restored tools was answered with no text. The client has seen nothing of that."""


class Attempt(Struct, frozen=True):
    call: Call
    plan: Plan
    reason: str  # Why this target.
    patience: float  # Seconds to wait on a shared prefix that another call is writing.
    is_extra: bool = False  # Only Kedge would have made it.
    document_tokens: int = 0  # Counted only under a budget, which a cancelled call must not escape.


@dataclass(frozen=True, kw_only=True)
class Sender:
    """What the exchanges of one gateway have in common."""

    transport: Transport
    recorder: Recorder
    prefixes: Prefixes
    headroom: Headroom
    keep_warm: KeepWarm
    clock: Callable[[], float]
    saved_context: SavedContext
    keep_alive_seconds: float
    confirms_reasoning: bool  # A batch does not: it would buy the reply again, and it waits for Redis anyway.

    async def send(self, attempt: Attempt, sink: Sink) -> None:
        """Raises `Failure` or `NoTextReply` only while the client has had no part of the reply."""
        leading: list[str] = []
        try:
            await self.prefixes.take_turn(attempt.call, attempt.plan, attempt.patience, leading)
            await sink.confirm()
            if self.recorder.has_budget(attempt.call):
                attempt = replace(attempt, document_tokens=await likely_document_tokens(attempt.call, attempt.plan))
            hold = await self.recorder.reserve(attempt.call, attempt.plan)
            await Exchange(self, attempt, sink, hold, leading).run()
        finally:
            self.prefixes.release(leading, attempt.plan, written=False)


class Exchange:
    def __init__(self, sender: Sender, attempt: Attempt, sink: Sink, hold: Hold | None, leading: list[str]) -> None:
        self._sender = sender
        self._attempt = attempt
        self._outlet = Outlet(sink)
        self._hold = hold
        self._held = ExitStack()  # A large reply's room.
        self._leading = leading  # The shared prefixes on which other calls wait for this one.
        self._call = attempt.call
        self._plan = attempt.plan
        self._dialect = attempt.plan.request.dialect
        self._rewriter = Rewriter(attempt.call, attempt.plan)
        self._reader = self._rewriter.reader
        self._began = sender.clock()
        self._answered = self._began
        self._is_stream = bool(attempt.plan.request.get("stream"))
        self._has_begun = False
        self._status = 0
        self._outcome: Outcome | None = None

    async def run(self) -> None:
        attempt_id = self._sender.recorder.begin(self._outcome_now("cancelled"))
        try:
            async with self._sender.transport.open(self._plan.target, Outgoing.of(self._plan)) as response:
                await self._relay(response)
        except Failure as failure:
            await self._fail(failure)
        except NoTextReply:
            self._conclude("ok", leaves_trail=False)
            raise
        finally:
            self._held.close()
            self._outlet.close()
            self._conclude("cancelled")
            assert self._outcome
            self._sender.recorder.meter(self._outcome, attempt_id)

    @property
    def _has_output(self) -> bool:
        """Whether it is too late for another target to take over."""
        may_be_sent = self._is_stream and not self._rewriter.awaits_text
        return self._outlet.is_open or (may_be_sent and self._reader.mender.has_output)

    async def _fail(self, failure: Failure) -> None:
        if not self._has_output:
            if failure.answered:
                self._status = failure.status
            self._conclude("failed", leaves_trail=False)
            raise failure
        self._conclude("failed")
        await self._outlet.flush(self._rewriter.failure(failure.status, failure.body, failure.events))

    async def _relay(self, response: Response) -> None:
        self._status = response.status
        self._outlet.status = response.status
        self._sender.headroom.note(self._plan.target, response.headers)
        headers = response.headers | route_headers(self._plan.target, self._attempt.reason, self._plan.dropped)
        self._outlet.headers = headers | ({"content-type": "text/event-stream"} if self._is_stream else wire.JSON)
        ending = await self._read(response)
        trail = self._conclude("failed" if self._rewriter.failed else "ok")
        await self._outlet.flush(await self._confirmed(ending))
        if trail:
            self._sender.keep_warm.hold(self._call, self._plan, trail, response.sent_bytes)
        await response.finish()

    async def _read(self, response: Response) -> bytes:
        """Pass on all of the reply but its end, which is returned."""
        try:
            ending = await (self._stream(response) if self._is_stream else self._whole(response))
        except faults.ProviderError as error:
            raise Failure(error.status, error.body(self._dialect), response.headers, events=error.events) from None
        except Refusal as refusal:
            raise Failure(refusal.status, refusal.body(self._dialect), {}, answered=False) from None
        except wire.MALFORMED:
            raise Failure.of(self._dialect, 502, faults.corrupt().message) from None
        if self._rewriter.awaits_text:
            raise NoTextReply
        return ending

    async def _whole(self, response: Response) -> bytes:
        tenant = self._call.envelope.tenant
        body = await read_whole(response, tenant, self._held)
        rewritten = await compute_to_the_end(tenant, len(body), self._rewritten_whole, body)  # It reads the usage.
        self._begin()
        return rewritten

    def _rewritten_whole(self, body: bytes) -> bytes:
        """In one step, so that parsed replies, which are many times as large, never wait in line."""
        return self._rewriter.whole(self._reader.read_body(body), body)

    async def _stream(self, response: Response) -> bytes:
        mender = self._reader.mender
        async for events in self._events(response):
            for event in events:
                passed = self._rewritten(self._reader.feed(event))
                if mender.finished or self._rewriter.failed:
                    return b"".join([event.encode() for event in passed])
                self._outlet.add(passed)
            if self._has_output:
                await self._outlet.flush()
            elif mender.is_thinking or self._call.envelope.dialect is RESPONSES:
                # Before the edge's keep-alives begin, which would cost the headers and must not precede `created`.
                self._outlet.open_after(self._sender.keep_alive_seconds)
        return b"".join([event.encode() for event in self._rewritten(self._reader.end())])

    async def _events(self, response: Response) -> AsyncIterator[list[sse.Event]]:
        try:
            async for events in response.events(self._rewriter.opaque):
                yield events
        except Failure as failure:
            if failure.answered or not self._reader.may_end:
                raise

    def _rewritten(self, events: list[sse.Event]) -> list[sse.Event]:
        if events and not self._has_begun:
            self._begin()
        return [out for event in events for out in self._rewriter.feed(event)]

    async def _confirmed(self, ending: bytes) -> bytes:
        """A reply ends well only once the reasoning that the next call needs is stored."""
        assert self._outcome
        if not (kept := self._outcome.kept) or not self._sender.confirms_reasoning:
            return ending
        try:
            await self._sender.saved_context.confirm_reasoning(self._call, self._plan.target, kept.identity)
        except RedisError as fault:
            if not self._outlet.is_open:
                raise
            return self._rewriter.refusal(refusal_for(fault))
        return ending

    def _begin(self) -> None:
        """The reply has begun, so what this call wrote can be read."""
        self._has_begun = True
        self._answered = self._sender.clock()
        self._sender.prefixes.release(self._leading, self._plan, written=True)

    def _conclude(self, kind: OutcomeKind, *, leaves_trail: bool = True) -> Trail | None:
        """The first ending counts."""
        if self._outcome:
            return None
        self._outcome = self._outcome_now(kind)
        self._sender.recorder.settle(self._outcome, self._hold)
        return self._sender.recorder.store(self._outcome) if leaves_trail else None

    def _outcome_now(self, kind: OutcomeKind) -> Outcome:
        return Outcome(
            call=self._call,
            plan=self._plan,
            reader=self._reader,
            kind=kind,
            status=self._status,
            began=self._began,
            answered=self._answered,
            is_extra=self._attempt.is_extra,
            kept=self._rewriter.kept,
            document_tokens=self._attempt.document_tokens,
        )
