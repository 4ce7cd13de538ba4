"""How much of Redis's memory is taken, and by which tenants.

A tenant's limits are multiples of what is still free. So one alone gets most of the memory, and never the last of it.
"""

import asyncio
import contextlib
import math
import re
import time
from typing import NamedTuple

import structlog
from redis.exceptions import RedisError

from shared.redis.census import Census
from shared.redis.store import Store

CROWDED = 0.85  # Below this share, no tenant is held back. Batches stop short of it.
PACKED = 0.95  # Above this one, every tenant is, since the census can miss a few large keys.
CALL_TIMES = 6  # A tenant's calls stop once it holds this many times what is free.
LEAST_FREE = 0.01  # This share counts as free in a full Redis, so that a tenant with little of it is not blamed.
LOOK_SECONDS = 1
log = structlog.get_logger()


class Memory(NamedTuple):
    used: int
    most: float

    @classmethod
    def of(cls, info: bytes) -> "Memory":
        """From the answer to `INFO memory`."""
        sizes = {name: int(value) for name, value in re.findall(r"^(\w+):(\d+)\r?$", info.decode(), re.MULTILINE)}
        used = sizes.get("used_memory", 0) - sizes.get("mem_not_counted_for_evict", 0)
        return cls(used, sizes.get("maxmemory") or sizes.get("total_system_memory") or math.inf)

    def is_over(self, share: float) -> bool:
        return self.used > share * self.most


class Fullness:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._memory = Memory(0, math.inf)
        self._census = Census(store)
        self._looked_at = -math.inf
        self._looking: asyncio.Task[None] | None = None

    def is_tight_for(self, tenant: str) -> bool:
        """Whether to store only what this tenant's calls cannot do without, as of the last look."""
        self._look_if_due()
        return self._holds_over(tenant, 1) or self._memory.is_over(PACKED if self._census.has_begun else CROWDED)

    async def is_full_for(self, tenant: str) -> bool:
        """Whether what is left is for other tenants. Only a call that would be refused waits for a fresh look."""
        self._look_if_due()
        if self._looking and self._holds_over(tenant, CALL_TIMES):
            await asyncio.wait([self._looking])
        return self._holds_over(tenant, CALL_TIMES)

    def _look_if_due(self) -> None:
        if not self._looking and time.monotonic() >= self._looked_at + LOOK_SECONDS:
            self._looked_at = time.monotonic()
            self._looking = asyncio.create_task(self._look())

    def _holds_over(self, tenant: str, times: int) -> bool:
        used, most = self._memory
        free = max(most - used, LEAST_FREE * used)
        return self._memory.is_over(CROWDED) and self._census.bytes_of(tenant) > times * free

    async def _look(self) -> None:
        was_crowded = self._memory.is_over(CROWDED)
        with contextlib.suppress(RedisError):
            self._memory = Memory.of(await self._store.ask("INFO", "memory"))
            if self._memory.is_over(CROWDED):
                await self._census.count_more()
            else:
                self._census = Census(self._store)
        if self._memory.is_over(CROWDED) and not was_crowded:
            log.warning("Redis is nearly full. Raise its maxmemory.", holds_most=self._census.largest())
        self._looking = None
