"""Renews a waiting conversation's cache shortly before it expires, while that is expected to pay."""

import asyncio
import contextlib
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace
from redis.exceptions import RedisError

from shared import wire
from shared.config.settings import Config
from shared.dialects.errors import Refusal
from shared.recent import Recent
from shared.usage.record import OutcomeKind
from workers.pipeline.accounting.outcome import Outcome
from workers.pipeline.cache.lifetimes import RENEW_AT
from workers.pipeline.cache.trail import Trail
from workers.pipeline.call import Call
from workers.pipeline.planning.ping import Ping, may_ping
from workers.pipeline.planning.plan import Plan
from workers.pipeline.reply.reader import ReplyReader
from workers.serving.recorder import Recorder
from workers.shelf import ShelvedLoan
from workers.state.conversations import Conversations
from workers.transports import Outgoing, Transport
from workers.transports.failure import Failure

MEMORY_PER_BYTE = 2  # A request is held with its digests.


class _Held(Struct, eq=False):
    name: tuple[str, str]  # The tenant and the conversation.
    ping: Ping
    text: ShelvedLoan
    trail: Trail
    size: int
    ttl: float
    used_at: float
    pings: int = 0

    @property
    def due(self) -> float:
        return self.used_at + self.ttl * RENEW_AT


class KeepWarm:
    def __init__(
        self,
        config: Config,
        transport: Transport,
        recorder: Recorder,
        conversations: Conversations,
        clock: Callable[[], float],
    ) -> None:
        self._is_on = config.cache.keep_warm
        self._tick_seconds = min(1, config.shortest_ttl / 100)
        self._transport = transport
        self._recorder = recorder
        self._trails = conversations.trails
        self._gaps = conversations.gaps
        self._prefixes = conversations.prefixes
        self._clock = clock
        room = config.cache.keep_warm_memory_mb * 2**20
        self._held: Recent[_Held] = Recent(room, largest_share=1)  # Its values fall due, and so need no clock.
        self._pinging: set[asyncio.Task[None]] = set()

    def hold(self, call: Call, plan: Plan, trail: Trail, body_bytes: int) -> None:
        """Take the place of the conversation's last call."""
        name = (call.envelope.tenant, trail.conversation)
        warmth = trail.warmth.get(plan.target.id)
        size = body_bytes * MEMORY_PER_BYTE
        is_warm = warmth and warmth.used_at == trail.at
        if last := self._held.find([name]):
            self._held.drop(last)
        if self._is_on and warmth and is_warm and size <= self._held.largest and may_ping(plan):
            ping = Ping.after(call, plan, trail)
            self._keep(_Held(name, ping, ShelvedLoan(call), trail, size, warmth.ttl, warmth.used_at))

    async def run(self) -> None:
        while True:
            await asyncio.sleep(self._tick_seconds)
            self.renew_due()

    def next_due(self) -> float | None:
        return min((held.due for held in self._held), default=None)

    def renew_due(self) -> set[asyncio.Task[None]]:
        """Start the pings that are due, and give all that are running."""
        now = self._clock()
        for held in [held for held in self._held if held.due <= now]:
            self._held.drop(held)
            task = asyncio.create_task(self._renew(held))
            self._pinging.add(task)
            task.add_done_callback(self._pinging.discard)
        return self._pinging

    def _keep(self, held: _Held) -> None:
        self._held.add(held.ping.call.envelope.tenant, held, [held.name], held.size)

    async def _renew(self, held: _Held) -> None:
        envelope = held.ping.call.envelope
        with contextlib.suppress(RedisError, Refusal):
            if not await self._trails.is_idle(envelope.tenant, held.trail, envelope.request_id):
                return
            if not await self._pays(held):
                return
            began = self._clock()
            with held.text.lent():
                is_renewed = began < held.used_at + held.ttl and await self._ping(held, began)
            if is_renewed:
                self._trails.renew(envelope.tenant, held.trail, (began, self._clock()))
                if not self._held.find([held.name]):  # No call has come meanwhile.
                    self._keep(replace(held, used_at=began, pings=held.pings + 1))

    async def _pays(self, held: _Held) -> bool:
        ping = held.ping
        tenant = ping.call.envelope.tenant
        forecast = replace(ping.plan.forecast, gaps=await self._gaps.of(tenant))
        is_head_safe = await self._prefixes.head_is_busy(tenant, ping.plan.target, ping.head)
        at_stake = 1 - ping.head_share if is_head_safe else 1
        return forecast.pings(held.trail.ending, held.ttl, held.pings, at_stake) > 0

    async def _ping(self, held: _Held, began: float) -> bool:
        """Whether the entry was there to renew. A ping that had to write it again is the last."""
        call = held.ping.call
        plan = held.ping.plan
        reader = ReplyReader(plan.request.dialect, plan.target.provider)
        status = 0
        kind: OutcomeKind = "failed"
        hold = await self._recorder.reserve(call, plan, output_tokens=plan.target.provider.min_output_tokens)
        unanswered = Outcome(
            call=call, plan=plan, reader=reader, kind="cancelled", status=0, began=began, answered=began, is_extra=True
        )
        attempt = self._recorder.begin(unanswered, is_ping=True)
        try:
            async with self._transport.open(plan.target, Outgoing.of(plan)) as response:
                status = response.status
                reader.whole(wire.loads(await response.whole()))
                kind = "ok"
        except Failure as failure:
            status = failure.status if failure.answered else 0
        except ValueError:
            pass
        finally:
            outcome = replace(unanswered, kind=kind, status=status)
            self._recorder.meter(outcome, attempt, is_ping=True)
            self._recorder.settle(outcome, hold)
        return outcome.tokens.cache_read > outcome.tokens.cache_write
