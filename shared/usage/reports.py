"""Reading the rollups in Redis."""

import asyncio
import time
from collections.abc import Iterable
from datetime import date
from typing import Any

from redis.asyncio import Redis

from shared.redis import keys
from shared.redis.link import Command
from shared.usage import layout, totals
from shared.usage.fields import Selection
from shared.usage.layout import StoredAttempt
from shared.usage.totals import Totals


async def table(redis: Redis, selection: Selection, group: str) -> dict[str, Totals]:
    stored = await _each(redis, (("HGETALL", keys.rollup_table(selection.scope, day, group)) for day in selection.days))
    return await asyncio.to_thread(totals.merge, map(_decoded, stored))  # The edge is relaying streams meanwhile.


async def row_by_day(redis: Redis, selection: Selection, group: str, key: str) -> dict[date, Totals]:
    days = selection.days
    stored = await _each(redis, (("HGET", keys.rollup_table(selection.scope, day, group), key) for day in days))
    return {day: layout.decode_totals(row) for day, row in zip(days, stored, strict=True) if row}


async def counted_and_sent(redis: Redis, selection: Selection) -> tuple[dict[str, Totals], dict[str, Totals]]:
    """By day, all that was counted, and the part that was queued for a database."""
    names = [
        keys.rollup_table(selection.scope, day, group) for day in selection.days for group in ("day", layout.STORED)
    ]
    tables = [_decoded(stored) for stored in await _each(redis, (("HGETALL", name) for name in names))]
    return totals.merge(tables[::2]), totals.merge(tables[1::2])


async def dearest_misses(redis: Redis, selection: Selection, limit: int) -> list[StoredAttempt]:
    names = (keys.rollup_misses(selection.scope, day) for day in selection.days)
    stored = await _each(redis, (("ZREVRANGE", name, 0, limit - 1) for name in names))
    return [layout.decode_call(call) for day in stored for call in day]


async def conversation_calls(redis: Redis, days: list[date], conversation: str) -> list[StoredAttempt]:
    stored = await _each(redis, (("LRANGE", keys.rollup_calls(day, conversation), 0, -1) for day in days))
    return [layout.decode_call(call) for day in stored for call in day]


async def seconds_behind(redis: Redis, stream: str) -> float:
    """How long the oldest record has waited for an aggregator."""
    oldest = await redis.xrange(stream, count=1)
    return round(max(0, time.time() - int(oldest[0][0].split(b"-")[0]) / 1000), 1) if oldest else 0


async def _each(redis: Redis, commands: Iterable[Command]) -> list[Any]:
    pipeline = redis.pipeline(transaction=False)  # A full Redis refuses a transaction.
    for command in commands:
        pipeline.execute_command(*command)
    results: list[Any] = await pipeline.execute()
    return results


def _decoded(stored: dict[bytes, bytes]) -> dict[str, Totals]:
    return {key.decode(): layout.decode_totals(row) for key, row in stored.items()}
