"""One request to one provider: send it, pass the reply on, and store what it taught."""

from functools import lru_cache
from urllib.parse import quote

import msgspec

from shared import sse, wire
from shared.dialects import Refusal, error_event, error_message, status_of
from shared.usage.record import OutcomeKind, Tokens
from workers.keep_warm import KeepWarm
from workers.pipeline.accounting.settle import cached_tokens, next_trail
from workers.pipeline.cache.trail import Trail
from workers.pipeline.call import Call
from workers.pipeline.planning.plan import Plan
from workers.pipeline.reply.reader import ReplyReader
from workers.pipeline.rewrite import Rewriter
from workers.services import Services
from workers.sink import JSON, Sink
from workers.state.budgets import Hold
from workers.state.meter import Ended, record_of
from workers.transports.http import Answer, Failure

MOST_EVENT_BYTES = 24 << 20
TOKENS_PER_EVENT = 4


class NoTextReply(Exception):
    """A call with restored tools was answered with no text. The client has seen nothing of that."""


def route_headers(plan: Plan, reason: str) -> dict[str, str]:
    told = {"x-kedge-target": plan.target.name, "x-kedge-route": reason, "x-kedge-dropped": ", ".join(plan.dropped)}
    return {name: _header_safe(value) for name, value in told.items() if value}


@lru_cache(256)
def _header_safe(text: str) -> str:
    return quote(text[:1000], safe=" ,/:@[]", errors="replace")


class Attempt:
    def __init__(self, services: Services, call: Call, plan: Plan, *, is_extra: bool = False) -> None:
        self._services = services
        self._call = call
        self._plan = plan
        self._is_extra = is_extra
        self._dialect = plan.request.dialect
        self._rewriter = Rewriter(call, plan)
        self.reading = ReplyReader(self._dialect, plan.target.provider)
        self.began = self._answered = services.clock()
        self.status = 0
        self.hold: Hold | None = None
        self._head: dict[str, str] | None = {}  # The reply's headers, until they are sent.
        self._leading: list[str] = []
        self._outcome: OutcomeKind | None = None

    async def run(self, sink: Sink, reason: str, keep_warm: KeepWarm, patience: float) -> None:
        """Raises `Failure` or `NoTextReply` only while the client has had no part of the reply."""
        services = self._services
        plan = self._plan
        try:
            await services.prefixes.take_turn(self._call, plan, patience, self._leading)
            sink.confirm()
            self.hold = await services.budgets.hold(self._call.envelope.tenant, plan)
            await self._exchange(sink, reason, keep_warm)
        finally:
            services.prefixes.release(self._leading, plan, written=False)

    async def _exchange(self, sink: Sink, reason: str, keep_warm: KeepWarm) -> None:
        plan = self._plan
        body = self._plan.request.encode()
        self.began = self._services.clock()
        try:
            async with self._services.upstream.open(self._dialect, plan.url, plan.headers, body) as answer:
                self.status = answer.status
                self._head = answer.headers | route_headers(plan, reason)
                size = len(body)
                body = b""  # A long stream need not hold its request twice.
                ending = await self._read(answer, sink)
                trail = self._conclude("failed" if self.reading.error or self._rewriter.failed else "ok")
                await self._send(sink, ending, last=True)
                if trail:
                    keep_warm.hold(self._call, plan, trail, size)
                await answer.finish()
        except Failure as failure:
            self.status = failure.status if failure.answered else self.status
            self._conclude("failed")
            if self._head is not None:
                raise
            event = error_event(self._call.envelope.dialect, failure.status, error_message(failure.body))
            await self._send(sink, event.encode(), last=True)
        except NoTextReply:
            self._conclude("ok", leaves_trail=False)
            raise
        finally:
            self.settle("cancelled")

    async def _read(self, answer: Answer, sink: Sink) -> bytes:
        """Pass on all of the reply but its end, which is returned."""
        streams = self._plan.request.get("stream") and answer.content_type != JSON["content-type"]
        self._head = (self._head or {}) | ({"content-type": "text/event-stream"} if streams else JSON)
        try:
            ending = await self._stream(answer, sink) if streams else self.whole(await answer.whole())
        except wire.MALFORMED:
            raise Failure.of(self._dialect, 502, "The provider's reply is not valid in its dialect.") from None
        except Refusal as refusal:
            raise Failure(refusal.status, refusal.body(self._dialect), answer.headers) from None
        if self._rewriter.awaits_text:
            raise NoTextReply
        return ending

    def whole(self, body: bytes) -> bytes:
        """Read a reply that was not streamed, and give it as the client should get it."""
        reply = wire.loads(body)
        if (error := reply.get("error")) and "output" not in reply:  # Some servers send their errors with a 200.
            raise Refusal(status_of(error) if isinstance(error, dict) else 502, error_message(body))
        self.reading.whole(reply)
        self._begin()
        return self._rewriter.whole(reply, body)

    async def _stream(self, answer: Answer, sink: Sink) -> bytes:
        reader = self._rewriter.reader()
        reading = self.reading
        begun = False
        while reader.held < MOST_EVENT_BYTES and (piece := await answer.piece()):
            passed: list[sse.Event] = []
            for event in reader.feed(piece):
                reading.see(event)
                if reading.error and (not begun or self._rewriter.awaits_text):
                    raise Failure(reading.error, event.data, answer.headers)
                if not begun and event.name != "ping":
                    begun = True
                    self._begin()
                if begun and (event != sse.DONE or self._dialect == "chat"):
                    passed += self._rewriter.feed(event, only_usage=reading.only_usage)
                if reading.finished or self._rewriter.failed:
                    return b"".join([event.encode() for event in passed])
            if passed:
                await self._send(sink, b"".join([event.encode() for event in passed]), last=False)
        raise Failure.of(self._dialect, 502, "The provider's stream ended before the reply did.")

    def _begin(self) -> None:
        """The reply has begun, so what this call wrote can be read."""
        self._answered = self._services.clock()
        self._services.prefixes.release(self._leading, self._plan, written=True)

    async def _send(self, sink: Sink, data: bytes, *, last: bool) -> None:
        head = self._head
        self._head = None
        await sink.send(data, last=last, status=self.status if head else 0, headers=head)

    def settle(self, outcome: OutcomeKind) -> None:
        """Conclude the attempt if that is not done, and meter it. Nothing here waits, so a cancelled call is too."""
        self._conclude(outcome)
        ended = Ended(self.began, self.status, self._outcome or outcome, self._is_extra)
        self._services.meter.add(record_of(self._call, self._plan, self.reading, ended))

    def _conclude(self, outcome: OutcomeKind, *, leaves_trail: bool = True) -> Trail | None:
        """Store what the client's next call depends on, which may come the moment that this one ends."""
        if self._outcome:
            return None
        self._outcome = outcome
        services = self._services
        call = self._call
        plan = self._plan
        reading = self.reading
        tenant = call.envelope.tenant
        target = plan.target
        tokens = reading.tokens(long=plan.long)
        if self.hold:
            services.budgets.settle(self.hold, target.cost(self._billed(tokens)) or 0)
        if not leaves_trail or call.envelope.action or not (outcome == "ok" or reading.has_usage):
            return None
        trail = next_trail(call, plan, reading, (self.began, self._answered))
        services.trails.save(tenant, call.envelope.request_id, call.history, trail, call.trail)
        services.gaps.begin(tenant, trail)
        services.saved_context.keep_tools(call, target)
        if cached_tokens(plan, reading, tokens):
            services.prefixes.head_is_warm(tenant, plan, self.began)
        if (translation := self._rewriter.translation) and translation.kept:
            services.saved_context.keep_reasoning(call, target, translation.identity, translation.kept)
        is_stored = self._dialect == "responses" and plan.request.get("store") is not False
        if reading.id and (is_stored or plan.request.get("thread")):
            services.saved_context.keep_origin(call, target, reading.id)
        return trail

    def _billed(self, reported: Tokens) -> Tokens:
        """For a budget: a reply that was cut off before its usage came has still been billed."""
        if (self._outcome == "ok" and self.reading.has_usage) or (self._outcome == "failed" and self.status != 200):
            return reported
        prompt = reported if reported.prompt else Tokens(input=self._call.tokens)
        return msgspec.structs.replace(prompt, output=max(reported.output, self.reading.events * TOKENS_PER_EVENT))
