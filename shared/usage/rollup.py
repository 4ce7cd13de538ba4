"""Records in, Redis commands out: what a batch of records changes in the rollups. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import date, datetime, time, timedelta
from itertools import chain
from typing import NamedTuple

from shared.config import Usage
from shared.store import Command
from shared.usage import layout, totals
from shared.usage.record import Record
from shared.usage.totals import Totals

NO_MISS = "none"


class Table(NamedTuple):
    scope: str
    day: date
    group: str


class Attempt(NamedTuple):
    call: layout.Call
    totals: Totals
    local_time: datetime


def attempt_of(record: Record, settings: Usage) -> Attempt:
    """Raise `ValueError` or `OverflowError` for a time or a price that is no sane number."""
    if not 0 <= record.at < 2**35:
        raise ValueError("the time is out of range")
    local_time = datetime.fromtimestamp(record.at, settings.timezone)
    return Attempt(layout.call_of(record), totals.of_record(record), local_time)


class Rollup:
    def __init__(self, attempts: Iterable[Attempt], settings: Usage) -> None:
        self._settings = settings
        self._added: dict[Table, dict[str, list[Totals]]] = defaultdict(lambda: defaultdict(list))
        self._calls: dict[tuple[date, str], list[bytes]] = defaultdict(list)
        self._misses: dict[tuple[str, date], list[tuple[float, bytes]]] = defaultdict(list)
        for attempt in attempts:
            self._add(attempt)

    @property
    def tables(self) -> list[Table]:
        """Those whose stored rows `commands` needs."""
        return list(self._added)

    def commands(self, stored: Mapping[Table, Mapping[str, bytes]]) -> Iterator[Command]:
        for table in self._added:
            yield from self._update(table, stored[table])
        call_days = min(self._settings.call_days, self._settings.retention_days)
        for (day, conversation), calls in self._calls.items():
            key = layout.calls(day, conversation)
            yield "RPUSH", key, *calls
            yield "LTRIM", key, -layout.CALLS_PER_DAY, -1
            yield self._expire(key, day, call_days)
        for (scope, day), misses in self._misses.items():
            key = layout.misses(scope, day)
            yield "ZADD", key, *(part for miss in sorted(misses)[-layout.MISSES_PER_DAY :] for part in miss)
            yield "ZREMRANGEBYRANK", key, 0, -layout.MISSES_PER_DAY - 1
            yield self._expire(key, day, self._settings.retention_days)

    def _add(self, attempt: Attempt) -> None:
        call, day = attempt.call, attempt.local_time.date()
        rows = {
            "shape": call.shape,
            "model": call.model,
            "provider": call.provider,
            "tenant": call.tenant,
            "conversation": layout.conversation(call.tenant, call.conversation),
            "cause": call.miss.cause if call.miss else NO_MISS,
            "day": day.isoformat(),
            "hour": attempt.local_time.replace(minute=0).isoformat(timespec="minutes"),
        }
        encoded = layout.encode(call)
        self._calls[day, rows["conversation"]].append(encoded)
        for scope in (call.tenant, layout.EVERYONE):
            for group, key in rows.items():
                self._added[Table(scope, day, group)][key].append(attempt.totals)
            if call.miss and call.miss.tokens > 0:
                # Misses of unknown price rank below the priced ones, by their size.
                self._misses[scope, day].append((call.miss.cost_usd or -1 / call.miss.tokens, encoded))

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
        key = layout.table(*table)
        yield "HSET", key, *chain.from_iterable((name.encode(), layout.encode(row)) for name, row in changed.items())
        yield self._expire(key, table.day, self._settings.retention_days)

    def _make_room(self, rows: Mapping[str, Totals]) -> dict[str, Totals]:
        """Half of the room is for the latest rows, or no new conversation could grow dear enough to stay."""
        ranked, room = totals.dearest_first(rows), self._settings.rows_per_day
        latest = sorted(ranked[room // 2 :], key=lambda key: rows[key].last_at, reverse=True)
        return totals.fold(rows, (ranked[: room // 2] + latest)[:room])

    def _drop(self, table: Table, names: set[str], stored: Mapping[str, bytes]) -> Iterator[Command]:
        owns_calls = table.group == "conversation" and table.scope != layout.EVERYONE
        for name in names:
            if owns_calls:
                self._calls.pop((table.day, name), None)
            if name in stored:
                yield "HDEL", layout.table(*table), name
                if owns_calls:
                    yield "DEL", layout.calls(table.day, name)

    def _expire(self, key: str, day: date, days: int) -> Command:
        midnight = datetime.combine(day + timedelta(days), time(), self._settings.timezone)
        return "EXPIREAT", key, int(midnight.timestamp())
