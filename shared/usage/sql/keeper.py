"""Moves counted records from Redis into the database, and drops the days that are no longer kept.

A record leaves Redis only after its transaction has committed, and the database ignores one that it already has.
"""

import asyncio
import time

import msgspec
import structlog
from prometheus_client import Gauge
from redis.exceptions import RedisError

from shared.config.usage import Usage
from shared.redis import keys
from shared.redis.store import Store
from shared.usage.record import Record
from shared.usage.sources import DatabaseDown
from shared.usage.sql.database import Database

BATCH = 1000
PAUSE_SECONDS = 0.4
RETRY_SECONDS = 2
FORGET_SECONDS = 3600

BACKLOG = Gauge("kedge_usage_database_backlog", "Records that wait in Redis for the database.")
log = structlog.get_logger()
_decode = msgspec.msgpack.Decoder(Record).decode


class Keeper:
    def __init__(self, store: Store, database: Database, settings: Usage) -> None:
        self._store = store
        self._database = database
        self._settings = settings
        self._forget_at = 0.0

    async def run(self) -> None:
        last_fault = ""
        while True:
            try:
                pause = 0 if await self.step() else PAUSE_SECONDS
                last_fault = ""
            except (DatabaseDown, RedisError) as fault:
                if str(fault) != last_fault:
                    log.warning("usage waits for its database", fault=str(fault))
                last_fault = str(fault)
                pause = RETRY_SECONDS
            await asyncio.sleep(pause)

    async def step(self) -> bool:
        """Store one batch, and say whether to go straight on to the next."""
        backlog, entries = await asyncio.gather(
            self._store.ask("XLEN", keys.UNSTORED), self._store.ask("XRANGE", keys.UNSTORED, "-", "+", "COUNT", BATCH)
        )
        BACKLOG.set(backlog)
        if readable := _readable(entries):
            await self._database.add(list(readable.values()), self._settings)
            await self._store.ask("XDEL", keys.UNSTORED, *readable)
        if time.monotonic() >= self._forget_at and not await self._database.forget_a_day(self._settings):
            self._forget_at = time.monotonic() + FORGET_SECONDS
        return len(readable) == BATCH


def _readable(entries: list[tuple[bytes, list[bytes]]]) -> dict[bytes, Record]:
    """An aggregator has read each of these, so one that this cannot read waits for a newer."""
    records = {}
    for entry_id, (_, packed) in entries:
        try:
            records[entry_id] = _decode(packed)
        except msgspec.DecodeError:
            continue
    return records
