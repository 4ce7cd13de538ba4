"""Reading the rollups: summaries, the dearest misses, and one conversation's calls."""

import asyncio
import time
from collections.abc import Iterable
from datetime import date, datetime
from typing import Any

from redis.asyncio import Redis

from shared.redis import keys
from shared.redis.link import Command
from shared.usage import layout, totals
from shared.usage.totals import Row, Totals

CALL_COLUMNS = (
    *("at", "request_id", "tenant", "conversation", "shape", "tool_count", "model", "provider", "target_model"),
    *("outcome", "status", "input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens"),
    *("cost_usd", "baseline_usd", "cause", "detail", "miss_tokens", "miss_cost_usd"),
)


def summary_columns(group: str) -> list[str]:
    return list(_summary_row(group, totals.OTHER, Totals()))


async def summary(redis: Redis, scope: str, days: list[date], group: str, limit: int) -> tuple[list[Row], Row]:
    """Give the rows and their total."""
    stored = await _each(redis, (("HGETALL", keys.rollup_table(scope, day, group)) for day in days))
    table = await asyncio.to_thread(_merge, stored, group, limit)  # The edge is relaying streams meanwhile.
    return [_summary_row(group, key, row) for key, row in table.items()], totals.as_row(totals.add([*table.values()]))


async def dearest_misses(redis: Redis, scope: str, days: list[date], limit: int) -> list[Row]:
    stored = await _each(redis, (("ZREVRANGE", keys.rollup_misses(scope, day), 0, limit - 1) for day in days))
    calls = [layout.decode_call(call) for day in stored for call in day]
    calls.sort(key=lambda call: (call.miss.cost_usd or 0, call.miss.tokens) if call.miss else (0, 0), reverse=True)
    return [_call_row(call) for call in calls[:limit]]


async def conversation_calls(redis: Redis, tenant: str, days: list[date], name: str) -> list[Row]:
    conversation = layout.conversation(tenant, name[: layout.NAME_LENGTH])
    stored = await _each(redis, (("LRANGE", keys.rollup_calls(day, conversation), 0, -1) for day in days))
    calls = sorted((layout.decode_call(call) for day in stored for call in day), key=lambda call: call.at)
    return [_call_row(call) for call in calls]


async def seconds_behind(redis: Redis) -> float:
    """How long the oldest record has waited for an aggregator."""
    oldest = await redis.xrange(keys.USAGE, count=1)
    return round(max(0, time.time() - int(oldest[0][0].split(b"-")[0]) / 1000), 1) if oldest else 0


async def _each(redis: Redis, commands: Iterable[Command]) -> list[Any]:
    pipeline = redis.pipeline(transaction=False)  # A full Redis refuses a transaction.
    for command in commands:
        pipeline.execute_command(*command)
    results: list[Any] = await pipeline.execute()
    return results


def _merge(stored: list[dict[bytes, bytes]], group: str, limit: int) -> dict[str, Totals]:
    table: dict[str, Totals] = {}
    for day in stored:
        for key, row in zip(map(bytes.decode, day), map(layout.decode_totals, day.values()), strict=True):
            table[key] = totals.add((table[key], row)) if key in table else row
    if group in ("day", "hour"):
        return {key: table[key] for key in sorted(table, key=datetime.fromisoformat)}
    ranked = totals.dearest_first(table)
    return totals.fold(table, ranked[:limit] if group in layout.OPEN_GROUPS else ranked)


def _summary_row(group: str, key: str, row: Totals) -> Row:
    if group != "conversation":
        return {"key": key} | totals.as_row(row)
    tenant, _, name = ("", "", key) if key == totals.OTHER else key.partition(":")
    return {"key": name, "tenant": tenant or None} | totals.as_row(row)


def _call_row(call: layout.StoredAttempt) -> Row:
    miss = call.miss
    values = (
        *(totals.timestamp(call.at), call.request_id, call.tenant, call.conversation, call.shape, call.tool_count),
        *(call.model, call.provider, call.target_model, call.outcome, call.status, *call.tokens),
        *(call.cost_usd, call.baseline_usd),
        *((miss.cause, miss.detail, miss.tokens, miss.cost_usd) if miss else (None, None, 0, 0.0)),
    )
    return dict(zip(CALL_COLUMNS, values, strict=True))
