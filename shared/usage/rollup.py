"""Records in, Redis commands out: what a batch of records changes in the rollups. No I/O."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import date, datetime, time, timedelta
from itertools import chain
from typing import NamedTuple

from shared.config.usage import Usage
from shared.redis import keys
from shared.redis.link import Command
from shared.usage import fields, layout, totals
from shared.usage.record import Record
from shared.usage.totals import Totals


class Table(NamedTuple):
    scope: str
    day: date
    group: str


class RollupEntry(NamedTuple):
    call: layout.StoredAttempt
    totals: Totals
    day: date
    rows: dict[str, str]  # The key of the row that it adds to, in each grouping.


def entry_of(record: Record, settings: Usage) -> RollupEntry:
    """Raise `ValueError` or `OverflowError` for a time or a price that is no sane number."""
    if not 0 <= record.at < 2**35:
        raise ValueError("the time is out of range")
    if not math.isfinite(record.keep_warm_usd):
        raise ValueError("a price is no number")
    call = layout.call_of(record)
    rows = fields.values_of(call, settings.timezone)
    rows["conversation"] = layout.conversation(call.tenant, call.conversation)
    rows[layout.STORED] = rows["day"]
    return RollupEntry(call, totals.of_record(record), date.fromisoformat(rows["day"]), rows)


class Rollup:
    def __init__(self, attempts: Iterable[RollupEntry], settings: Usage) -> None:
        self._settings = settings
        self._groups = (*layout.GROUPS, layout.STORED) if settings.database else layout.GROUPS
        self._added: dict[Table, dict[str, list[Totals]]] = defaultdict(lambda: defaultdict(list))
        self._calls: dict[tuple[date, str], list[bytes]] = defaultdict(list)
        self._misses: dict[tuple[str, date], list[tuple[float, bytes]]] = defaultdict(list)
        tenants_days = defaultdict(list)
        for attempt in attempts:
            tenants_days[attempt.call.tenant, attempt.day].append(attempt)
            self._list(attempt)
        for (tenant, day), theirs in tenants_days.items():
            self._sum(tenant, day, theirs)

    @property
    def tables(self) -> list[Table]:
        """Those whose stored rows `commands` needs."""
        return list(self._added)

    def commands(self, stored: Mapping[Table, Mapping[str, bytes]]) -> Iterator[Command]:
        for table in self._added:
            yield from self._update(table, stored[table])
        for (day, conversation), calls in self._calls.items():
            key = keys.rollup_calls(day, conversation)
            yield "RPUSH", key, *calls
            yield "LTRIM", key, -layout.CALLS_PER_DAY, -1
            yield self._expire(key, day, self._settings.redis_call_days)
        for (scope, day), misses in self._misses.items():
            key = keys.rollup_misses(scope, day)
            yield "ZADD", key, *(part for miss in sorted(misses)[-layout.MISSES_PER_DAY :] for part in miss)
            yield "ZREMRANGEBYRANK", key, 0, -layout.MISSES_PER_DAY - 1
            yield self._expire(key, day, self._settings.retention_days)

    def _sum(self, tenant: str, day: date, attempts: list[RollupEntry]) -> None:
        for group in self._groups:
            rows = defaultdict(list)
            for attempt in attempts:
                rows[attempt.rows[group]].append(attempt.totals)
            sums = {key: totals.add(parts) for key, parts in rows.items()}
            for scope in (tenant, layout.EVERYONE):
                table = self._added[Table(scope, day, group)]
                for key, added in sums.items():
                    table[key].append(added)

    def _list(self, attempt: RollupEntry) -> None:
        miss = attempt.call.miss
        encoded = layout.encode(attempt.call)
        self._calls[attempt.day, attempt.rows["conversation"]].append(encoded)
        if miss and miss.tokens > 0:
            for scope in (attempt.call.tenant, layout.EVERYONE):
                # Misses of unknown price rank below the priced ones, by their size.
                self._misses[scope, attempt.day].append((miss.cost_usd or -1 / miss.tokens, encoded))

    def _update(self, table: Table, stored: Mapping[str, bytes]) -> Iterator[Command]:
        changed = {
            key: totals.add([*parts, layout.decode_totals(stored[key])] if key in stored else parts)
            for key, parts in self._added[table].items()
        }
        names = (stored.keys() | changed.keys()) - {totals.OTHER}
        if table.group in layout.OPEN_GROUPS and len(names) > self._settings.rows_per_day:
            kept = self._make_room({key: layout.decode_totals(row) for key, row in stored.items()} | changed)
            changed = {key: row for key, row in kept.items() if key in changed or key == totals.OTHER}
            yield from self._drop(table, names - kept.keys(), stored)
        key = keys.rollup_table(*table)
        yield "HSET", key, *chain.from_iterable((name.encode(), layout.encode(row)) for name, row in changed.items())
        yield self._expire(key, table.day, self._settings.retention_days)

    def _make_room(self, rows: Mapping[str, Totals]) -> dict[str, Totals]:
        """Half of the room is for the latest rows, or no new conversation could grow dear enough to stay."""
        ranked = totals.dearest_first(rows)
        room = self._settings.rows_per_day
        latest = sorted(ranked[room // 2 :], key=lambda key: rows[key].last_at, reverse=True)
        return totals.fold(rows, (ranked[: room // 2] + latest)[:room])

    def _drop(self, table: Table, names: set[str], stored: Mapping[str, bytes]) -> Iterator[Command]:
        owns_calls = table.group == "conversation" and table.scope != layout.EVERYONE
        for name in names:
            if owns_calls:
                self._calls.pop((table.day, name), None)
            if name in stored:
                yield "HDEL", keys.rollup_table(*table), name
                if owns_calls:
                    yield "DEL", keys.rollup_calls(table.day, name)

    def _expire(self, key: str, day: date, days: int) -> Command:
        midnight = datetime.combine(day + timedelta(days), time(), self._settings.timezone)
        return "EXPIREAT", key, int(midnight.timestamp())
