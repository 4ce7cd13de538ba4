"""What a worker's batches share: a gateway of their own, and a part of the worker's processor time."""

import asyncio
import contextlib
import itertools
import time
from collections import defaultdict
from collections.abc import Iterator

from shared.batches import room
from shared.batches.jobs import GRACE_SECONDS
from shared.batches.records import DAY
from shared.config.savings import Level
from shared.redis.store import Store
from shared.server.role import Process
from shared.usage.record import Record
from workers.assembly import build_gateway
from workers.gateway import Gateway
from workers.spending.budgets import Budgets
from workers.spending.meter import Meter
from workers.transports.http import HttpClient
from workers.transports.keyed import KeyTransport

NAP_SECONDS = 0.001
BURST = 4  # Items that start together share their trips to Redis.
LONGEST_PAUSE_SECONDS = 0.1
RESULTS_MB = 4096


class BatchMeter(Meter):
    """A meter that also tells a batch what each of its items cost."""

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._watched: dict[str, list[Record]] = {}

    @contextlib.contextmanager
    def watching(self, request_id: str) -> Iterator[list[Record]]:
        self._watched[request_id] = []
        try:
            yield self._watched[request_id]
        finally:
            del self._watched[request_id]

    def add(self, record: Record) -> None:
        self._watched[record.request_id].append(record)
        super().add(record)


class BatchRuntime:
    def __init__(self, process: Process, default_level: Level) -> None:
        self.process = process
        self.meter = BatchMeter(process.store)
        self._default_level = default_level
        self._build_gateway()
        process.on_reload.append(lambda: self._build_gateway(self.gateway))
        # A provider's batch is a call that can take days, with a very long reply.
        longer = {"reply_mb": RESULTS_MB, "reply_seconds": DAY + GRACE_SECONDS}
        limits = process.config.limits.model_copy(update=longer)
        self.transport = KeyTransport(HttpClient(limits))
        # By tenant: its batches that hold a shipment in memory.
        self.loading: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(2))
        self._room = room.Room(process.store)
        self._line = asyncio.Lock()
        self._started = itertools.count(1)

    def _build_gateway(self, earlier: Gateway | None = None) -> None:
        # Items send no pings, push no interactive history out of memory, and are retried at their batch's pace.
        config = self.process.config
        store = self.process.store
        cache = config.cache.model_copy(update={"keep_warm": False, "history_memory_mb": 2})
        failover = config.failover.model_copy(update={"retries": 0})
        for_items = config.model_copy(update={"cache": cache, "failover": failover})
        self.budgets = Budgets(config, store, time.time)
        self.gateway: Gateway = build_gateway(
            for_items, store, self.meter, self._default_level, earlier=earlier, confirms_reasoning=False
        )

    async def has_room_for_results(self, tenant: str) -> bool:
        return await self._room.fits(tenant, 0, room.RESULT_TIMES, self.process.config.batches.storage_mb)

    async def give_way(self) -> None:
        """Start items only when the worker has time on its hands, which shows in a short sleep that ends on time."""
        async with self._line:
            if next(self._started) % BURST:
                return
            began = time.monotonic()
            woke = began
            while woke - began < LONGEST_PAUSE_SECONDS:
                await asyncio.sleep(NAP_SECONDS)
                slept = woke
                woke = time.monotonic()
                if woke - slept < 2 * NAP_SECONDS:
                    return

    async def close(self) -> None:
        await self.gateway.close()
        await self.transport.close()
