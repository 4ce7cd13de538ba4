"""How much of Redis's memory is taken."""

import asyncio
import math
import re
import time
from typing import NamedTuple

import structlog

from shared.redis.store import Store

CROWDED = 0.85  # Batches stop short of this share.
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


class Fullness:
    """A crowded Redis is given only what calls cannot do without, so that no tenant's edits or tools fill it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._is_crowded = False
        self._looked_at = -math.inf

    def is_crowded(self) -> bool:
        """As of the last look. No call waits for the next."""
        if time.monotonic() >= self._looked_at + LOOK_SECONDS:
            self._looked_at = time.monotonic()
            self._store.ask("INFO", "memory").add_done_callback(self._answered)
        return self._is_crowded

    def _answered(self, answer: asyncio.Future[bytes]) -> None:
        if answer.exception():
            return
        memory = Memory.of(answer.result())
        was_crowded = self._is_crowded
        self._is_crowded = memory.used > CROWDED * memory.most
        if self._is_crowded and not was_crowded:
            log.warning("Redis is nearly full, so new tool results are not compressed. Raise its maxmemory.")
