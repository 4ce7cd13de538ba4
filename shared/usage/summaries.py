"""Summaries: totals by one or two fields, beside those of another period.

Redis holds each day's totals by one field, from before there was a database too. The database answers the rest.
"""

from dataclasses import replace
from datetime import date, datetime, timedelta

from shared.redis import keys
from shared.usage import fields, layout, reports, totals
from shared.usage.fields import JOINT, Selection
from shared.usage.periods import Period
from shared.usage.query import MOST_CSV_ROWS, MOST_ROWS, Query
from shared.usage.sources import Report, Sources
from shared.usage.totals import OTHER, Row, Totals

UNLABELLED = "(before the database)"
FEW_VALUES = ("shape", "provider", "tenant", "cause", *fields.TIMES)
FIGURES = list(totals.as_row(Totals()))

Table = dict[str, Totals]


async def summary(query: Query, sources: Sources) -> Report:
    groups = query.groups
    limit = query.limit(MOST_ROWS if _times(groups) else 100)
    if len(groups) == 1 and groups[0] in FEW_VALUES:
        limit = 24 * query.settings.retention_days + MOST_ROWS
    selection = query.selection(query.period)
    table, unlabelled = await _table(sources, selection, groups, limit)
    table = totals.fold(table, totals.dearest_first(table)[:limit])
    total = totals.as_row(totals.add([*table.values()]))
    columns = [*_name_columns(groups), *FIGURES]
    previous: dict[str, Row | None] = {}
    if query.compared:
        earlier = await _earlier(query, sources, query.compared, limit)
        total["previous"] = totals.as_row(totals.add([*earlier.values()]))
        table, previous = _paired(table, earlier, limit)
        columns += [f"previous_{name}" for name in FIGURES]
    rows = [
        _names(key, groups, sources) | totals.as_row(table[key]) | ({"previous": previous[key]} if previous else {})
        for key in _in_order(table, groups)
    ]
    behind = await _seconds_behind(sources, selection, groups)
    about = {"group_by": ",".join(groups), "total": total, "behind_seconds": behind, "unlabelled_requests": unlabelled}
    return Report(columns, [_flat(row, groups) for row in rows] if query.format == "csv" else rows, about)


async def _table(sources: Sources, selection: Selection, groups: list[str], limit: int) -> tuple[Table, int]:
    """The rows, and how many of the period's requests no filter can find."""
    if _is_rolled_up(selection, groups):
        return await _rolled_up(sources, selection, groups[0], limit), 0
    tables = [await sources.needed_database().table(selection, groups, limit)]
    unlabelled = await _unlabelled(sources, selection.of_tenant())
    if selection.filters_only("tenant"):
        for day, row in unlabelled.items():
            tables.append({JOINT.join(day if group == "day" else UNLABELLED for group in groups): row})
    return totals.merge(tables), sum(row.requests for row in unlabelled.values())


async def _unlabelled(sources: Sources, selection: Selection) -> Table:
    """By day, what was counted before there was a database, or went to one that this has replaced."""
    database = sources.needed_database()
    counted, sent = await reports.counted_and_sent(sources.redis, selection)
    # Read in the order in which a record moves, so that one on its way is never taken for lost.
    waiting = await sources.redis.xlen(keys.UNSTORED)
    held = await database.requests_by_day(selection, is_needed=True)
    short = [day for day in selection.days if sent.get(str(day), Totals()).requests > held.get(day, 0) + waiting]
    if short:
        sent |= {str(day): Totals() for day in short}
        sent |= await database.table(replace(selection, days=short), ["day"], len(short) + 1)
    return totals.beyond(counted, sent)


def _is_rolled_up(selection: Selection, groups: list[str]) -> bool:
    return len(groups) == 1 and groups[0] in layout.GROUPS and selection.filters_only("tenant")


async def _rolled_up(sources: Sources, selection: Selection, group: str, limit: int) -> Table:
    """From Redis, but for the days of which it has lost some calls."""
    if not sources.database:
        return await reports.table(sources.redis, selection, group)
    stored = await sources.database.requests_by_day(selection)  # First, as the database is never ahead of Redis.
    counted = await reports.table(sources.redis, selection, "day")
    lost = [day for day, requests in stored.items() if requests > counted.get(str(day), Totals()).requests]
    whole = [day for day in selection.days if day not in lost]
    tables = [await reports.table(sources.redis, replace(selection, days=whole), group)]
    if lost:
        tables.append(await sources.database.table(replace(selection, days=lost), [group], limit))
    return totals.merge(tables)


async def _seconds_behind(sources: Sources, selection: Selection, groups: list[str]) -> float:
    streams = [keys.USAGE] if _is_rolled_up(selection, groups) else [keys.USAGE, keys.UNSTORED]
    return max([await reports.seconds_behind(sources.redis, stream) for stream in streams])


async def _earlier(query: Query, sources: Sources, compared: Period, limit: int) -> Table:
    """The compared period's table, its days and hours renamed as those that they stand beside."""
    table, _ = await _table(sources, query.selection(compared), query.groups, max(limit, MOST_CSV_ROWS))
    shift = query.period.first - compared.first

    def moved(key: str) -> str:
        pairs = zip(query.groups, _values(key, query.groups), strict=True)
        return JOINT.join(_later(group, value, shift, query) for group, value in pairs)

    return totals.merge({key if key == OTHER else moved(key): row} for key, row in table.items())


def _later(group: str, value: str, shift: timedelta, query: Query) -> str:
    if group not in fields.TIMES or value == UNLABELLED:
        return value
    room = date.max - timedelta(2) - date.fromisoformat(value[:10])
    moment = datetime.fromisoformat(value).replace(tzinfo=query.settings.timezone) + min(shift, room)
    return str(moment.date()) if group == "day" else moment.isoformat(timespec="minutes")


def _paired(table: Table, earlier: Table, limit: int) -> tuple[Table, dict[str, Row | None]]:
    """Give rows that only the compared period had what room is left, and each row its figures of then."""
    named = [key for key in table if key != OTHER]
    if OTHER not in table:
        named += [key for key in totals.dearest_first(earlier) if key not in table][: limit - len(named)]
    folded = totals.fold(earlier, [key for key in named if key in earlier])
    absent = None if OTHER in earlier else totals.as_row(Totals())  # It may be among those that have no row.
    rows = [*named, OTHER] if OTHER in table or OTHER in folded else named
    previous = {key: totals.as_row(folded[key]) if key in folded else absent for key in rows}
    return {key: table.get(key, Totals()) for key in rows}, previous


def _in_order(table: Table, groups: list[str]) -> list[str]:
    """By time where a grouping is one, and otherwise as they are: the dearest first."""

    def moments(key: str) -> list[tuple[bool, datetime | None]]:
        values = _values(key, groups)
        times = [values[index] for index in _times(groups)]
        return [(True, None) if at in (OTHER, UNLABELLED) else (False, datetime.fromisoformat(at)) for at in times]

    return sorted(table, key=moments)


def _times(groups: list[str]) -> list[int]:
    return [index for index, group in enumerate(groups) if group in fields.TIMES]


def _values(key: str, groups: list[str]) -> list[str]:
    return [OTHER] * len(groups) if key == OTHER else key.split(JOINT, len(groups) - 1)


def _name_columns(groups: list[str]) -> list[str]:
    tenant = ["tenant"] if "conversation" in groups and "tenant" not in groups else []
    key_name = ["key_name"] if "key" in groups else []
    is_headed_key = len(groups) == 1 and groups[0] in layout.GROUPS  # These headings are a public interface.
    return [*(["key"] if is_headed_key else groups), *tenant, *key_name]


def _names(key: str, groups: list[str], sources: Sources) -> Row:
    values = dict(zip(groups, _values(key, groups), strict=True))
    more = {}
    if "key" in values:
        more["key_name"] = sources.key_name(values["key"])
    if "conversation" in values:
        tenant, colon, name = values["conversation"].partition(":")
        values["conversation"] = name if colon else tenant
        more["tenant"] = tenant if colon else None
    return {"key": list(values.values()) if len(groups) > 1 else values[groups[0]]} | more


def _flat(row: Row, groups: list[str]) -> Row:
    previous = row.get("previous") or {}
    names = dict(zip(groups, row["key"] if len(groups) > 1 else [row["key"]], strict=True))
    return row | names | {f"previous_{name}": previous.get(name) for name in FIGURES}
