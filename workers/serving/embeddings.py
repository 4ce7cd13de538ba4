"""Embeddings: routed, budgeted and metered like any call, and otherwise passed on as they came."""

import secrets
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from shared import wire
from shared.dialects import CHAT
from shared.queue.protocol import Envelope
from shared.usage.record import Tokens
from workers.offload import compute
from workers.pipeline import embedding
from workers.pipeline.embedding import EmbeddingCall, Progress
from workers.pipeline.planning.headers import forwarded_headers, forwarded_query, route_headers
from workers.pipeline.route import Candidate, route_alone
from workers.serving.failover import Failover
from workers.serving.whole_reply import read_whole
from workers.sink import Sink
from workers.spending.attempt_span import trace_attempt
from workers.spending.budgets import Budgets
from workers.spending.meter import Meter
from workers.spending.worst_case import TOKENS_PER_ESTIMATED
from workers.state.cooldowns import Cooldowns
from workers.state.headroom import Headroom
from workers.targets.catalog import Catalog
from workers.transports import Outgoing, Transport
from workers.transports.failure import Failure


@dataclass(frozen=True, kw_only=True)
class Embeddings:
    catalog: Catalog
    cooldowns: Cooldowns
    headroom: Headroom
    failover: Failover
    budgets: Budgets
    transport: Transport
    meter: Meter
    clock: Callable[[], float]

    async def answer(self, envelope: Envelope, body: bytes, sink: Sink) -> None:
        call = await compute(envelope.tenant, len(body), embedding.read, envelope, body)
        sink.started(False)
        targets = self.catalog.targets(envelope, call.request)
        candidates = route_alone(
            targets,
            self.catalog.routing(call.request.get("model")),
            tokens=call.tokens,
            lot=envelope.request_id,
            cooling=await self.cooldowns.among(envelope.tenant, targets),
            rooms=await self.headroom.of(targets) if targets[0].is_pooled else {},
        )
        await self.failover.run(envelope.tenant, candidates, partial(self._try_target, call, sink))

    async def _try_target(self, call: EmbeddingCall, sink: Sink, candidate: Candidate) -> None:
        envelope = call.envelope
        target = candidate.target
        outgoing = Outgoing(
            dialect=CHAT,
            headers=forwarded_headers(envelope, target, CHAT),
            body=embedding.request_for(target, call.request),
            query=forwarded_query(envelope, target, CHAT),
            path=embedding.path_on(target),
        )
        worst = Tokens(input=call.tokens * TOKENS_PER_ESTIMATED)
        await sink.confirm()
        hold = await self.budgets.hold(envelope, target, worst)
        progress = Progress()
        attempt = secrets.token_hex(12)
        record_now = partial(embedding.record_of, call, target, progress, attempt, self.clock())
        self.meter.begin(record_now())
        with ExitStack() as held:
            try:
                reply, headers = await self._exchange(envelope.tenant, candidate, outgoing, progress, held)
            except Failure as failure:
                progress.kind = "failed"
                if failure.answered:
                    progress.status = failure.status
                raise
            finally:
                record = record_now()
                self.budgets.settle(hold, record.cost_usd or 0)
                self.meter.add(record)
                trace_attempt(record, target.provider, envelope.trace, "embeddings")
            await sink.send(reply, last=True, status=progress.status, headers=headers)

    async def _exchange(
        self, tenant: str, candidate: Candidate, outgoing: Outgoing, progress: Progress, held: ExitStack
    ) -> tuple[bytes, dict[str, str]]:
        """The reply and its headers."""
        async with self.transport.open(candidate.target, outgoing) as response:
            progress.status = response.status
            self.headroom.note(candidate.target, response.headers)
            reply = await read_whole(response, tenant, held)
        try:
            progress.reported = embedding.reported_tokens(reply)
        except ValueError:
            raise Failure.of(CHAT, 502, "The provider's reply holds no embeddings.") from None
        progress.kind = "ok"
        return reply, wire.JSON | response.headers | route_headers(candidate.target, candidate.reason, ())
