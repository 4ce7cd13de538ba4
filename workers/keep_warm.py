"""Renews a waiting conversation's cache shortly before it expires, while that is expected to pay."""

import asyncio
import contextlib
from dataclasses import dataclass, replace

import msgspec
from cachetools import LRUCache
from redis.exceptions import RedisError

from shared import wire
from shared.dialects import Refusal
from shared.usage.record import OutcomeKind
from workers.pipeline.cache.lifetimes import RENEW_AT
from workers.pipeline.cache.trail import Trail
from workers.pipeline.call import Call
from workers.pipeline.planning.ping import may_ping, ping
from workers.pipeline.planning.plan import Plan
from workers.pipeline.reply.reader import ReplyReader
from workers.services import Services
from workers.state.meter import Ended, record_of
from workers.transports.http import Failure

MEMORY_PER_BYTE = 4  # A request is held parsed as well as raw.


@dataclass
class _Held:
    call: Call
    plan: Plan
    trail: Trail
    size: int
    ttl: float
    used_at: float
    pings: int = 0

    @property
    def due(self) -> float:
        return self.used_at + self.ttl * RENEW_AT


class KeepWarm:
    def __init__(self, services: Services) -> None:
        self._services = services
        room = services.config.cache.keep_warm_memory_mb * 2**20
        self._held: LRUCache[tuple[str, str], _Held] = LRUCache(room, getsizeof=lambda held: held.size)
        self._pinging: set[asyncio.Task[None]] = set()

    def hold(self, call: Call, plan: Plan, trail: Trail, body_bytes: int) -> None:
        """Take the place of the conversation's last call."""
        name = (call.envelope.tenant, trail.conversation)
        warmth = trail.warmth.get(plan.target.id)
        self._held.pop(name, None)
        if self._services.config.cache.keep_warm and warmth and warmth.used_at == trail.at and may_ping(plan):
            with contextlib.suppress(ValueError):  # Larger than all the memory there is for this.
                self._held[name] = _Held(call, plan, trail, body_bytes * MEMORY_PER_BYTE, warmth.ttl, warmth.used_at)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(min(1, self._services.shortest_ttl / 100))
            self.renew_due()

    def next_due(self) -> float | None:
        return min((held.due for held in self._held.values()), default=None)

    def renew_due(self) -> set[asyncio.Task[None]]:
        """Start the pings that are due, and give all that are running."""
        now = self._services.clock()
        for name in [name for name, held in self._held.items() if held.due <= now]:
            task = asyncio.create_task(self._renew(name, self._held.pop(name)))
            self._pinging.add(task)
            task.add_done_callback(self._pinging.discard)
        return self._pinging

    async def _renew(self, name: tuple[str, str], held: _Held) -> None:
        services = self._services
        envelope = held.call.envelope
        with contextlib.suppress(RedisError, Refusal):
            forecast = replace(held.plan.forecast, gaps=await services.gaps.of(envelope.tenant))
            pays = forecast.pays_to_renew(held.trail.ending, held.ttl, held.pings)
            if not pays or not await services.trails.is_idle(envelope.tenant, held.trail, envelope.request_id):
                return
            began = services.clock()
            if began < held.used_at + held.ttl and await self._ping(held, began):
                services.trails.renew(envelope.tenant, held.trail, (began, services.clock()))
                self._held.setdefault(name, replace(held, used_at=began, pings=held.pings + 1))

    async def _ping(self, held: _Held, began: float) -> bool:
        """Whether the entry was there to renew. A ping that had to write it again is the last."""
        services = self._services
        plan = held.plan
        if not (request := ping(plan)):
            return False
        reading = ReplyReader(request.dialect, plan.target.provider)
        status = 0
        outcome: OutcomeKind = "failed"
        hold = await services.budgets.hold(held.call.envelope.tenant, plan, output_tokens=1)
        try:
            async with services.upstream.open(request.dialect, plan.url, plan.headers, request.encode()) as answer:
                status = answer.status
                reading.whole(wire.loads(await answer.whole()))
                outcome = "ok"
        except Failure as failure:
            status = failure.status if failure.answered else 0
        except ValueError:
            pass
        finally:
            record = record_of(held.call, plan, reading, Ended(began, status, outcome, is_extra=True))
            services.meter.add(msgspec.structs.replace(record, shape="keep-warm"))
            services.budgets.settle(hold, record.cost_usd or 0)
        return record.tokens.cache_read > record.tokens.cache_write
