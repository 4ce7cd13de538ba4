"""The queries. Names that users give reach them only as bound values."""

from collections.abc import Iterable, Sequence
from datetime import date
from typing import Any

from sqlalchemy import ColumnElement, Connection, FromClause, Select, Table, func, select

from shared.usage import fields, layout, totals
from shared.usage.advice import Finding
from shared.usage.fields import Selection
from shared.usage.layout import StoredAttempt
from shared.usage.sql import schema
from shared.usage.totals import Totals

MOST_FINDINGS = 20_000
MOST_TAG_NAMES = 100


class Selected:
    """A table's rows for a selection, joined to as much of their labels as is asked for."""

    def __init__(self, table: Table, selection: Selection) -> None:
        self.table = table
        self._selection = selection
        self._joined: FromClause = table
        self._has_labels = False
        self._tags: dict[str, FromClause] = {}

    def field(self, name: str) -> ColumnElement[Any]:
        if name.startswith(fields.TAG):
            return func.coalesce(self._tag(name.removeprefix(fields.TAG)).c.value, fields.NOT_SET)
        if name not in schema.LABEL_FIELDS:
            return self.table.c[name]
        if not self._has_labels:
            self._joined = self._joined.join(schema.labels, schema.labels.c.id == self.table.c.label)
            self._has_labels = True
        return schema.labels.c[name]

    def select(self, *columns: ColumnElement[Any]) -> Select[*tuple[Any, ...]]:
        filters = [self.field(name) == fields.storable(value) for name, value in self._selection.filters.items()]
        days = self.table.c.day.in_([str(day) for day in self._selection.days])
        return select(*columns).select_from(self._joined).where(days, *filters)

    def sums(self) -> list[ColumnElement[Any]]:
        columns = self.table.c
        return [func.max(columns.last_at), *(func.sum(columns[name]) for name in schema.TOTALS[1:])]

    def _tag(self, name: str) -> FromClause:
        if name not in self._tags:
            tag = self._tags[name] = schema.tags.alias()
            is_it = (tag.c.label == self.table.c.label) & (tag.c.name == fields.storable(name))
            self._joined = self._joined.outerjoin(tag, is_it)
        return self._tags[name]


def table(connection: Connection, selection: Selection, groups: list[str], limit: int) -> dict[str, Totals]:
    """The dearest rows, and one for all the rest."""
    rows = _coarsest(selection, groups)
    columns = rows.table.c
    keys = [_row_key(rows, group).label(f"key_{index}") for index, group in enumerate(groups)]
    tokens = func.sum(columns.input + columns.cache_read + columns.cache_write + columns.output)
    weight = func.coalesce(func.nullif(func.sum(columns.cost), 0), tokens)
    found = connection.execute(rows.select(*keys, *rows.sums()).group_by(*keys).order_by(weight.desc()).limit(limit))
    named = {fields.JOINT.join(row[: len(keys)]): _totals(row[len(keys) :]) for row in found}
    if len(named) < limit:
        return named
    rest = totals.without(total(connection, selection), totals.add([*named.values()]))
    return totals.merge([named, {totals.OTHER: rest}]) if rest.requests else named


def total(connection: Connection, selection: Selection) -> Totals:
    rows = _coarsest(selection)
    return _totals(connection.execute(rows.select(*rows.sums())).one())


def requests_by_day(connection: Connection, selection: Selection) -> dict[date, int]:
    rows = _coarsest(selection)
    day = rows.field("day")
    found = connection.execute(rows.select(day, func.sum(rows.table.c.requests)).group_by(day))
    return {date.fromisoformat(row[0]): int(row[1]) for row in found}


def latest_calls(connection: Connection, selection: Selection, limit: int, offset: int) -> list[StoredAttempt]:
    calls = schema.calls.c
    # By time alone: given the primary key's order, SQLite would walk that, and not the index of a narrow filter.
    is_narrow = not selection.filters.keys().isdisjoint(("conversation", "session"))
    order = (calls.at, calls.id) if is_narrow else (calls.day, calls.at, calls.id)
    query = Selected(schema.calls, selection).select(calls.attempt).order_by(*(column.desc() for column in order))
    return list(map(layout.decode_call, connection.scalars(query.limit(limit).offset(offset))))


def dearest_misses(connection: Connection, selection: Selection, limit: int) -> list[StoredAttempt]:
    calls = schema.calls.c
    query = Selected(schema.calls, selection).select(calls.attempt).where(schema.HAS_MISS)
    ranked = query.order_by(calls.miss_cost.desc(), calls.miss_tokens.desc()).limit(limit)
    return list(map(layout.decode_call, connection.scalars(ranked)))


def findings(connection: Connection, selection: Selection, whom: Sequence[str]) -> list[Finding]:
    rows = Selected(schema.savings, selection)
    keys = [rows.field(name).label(f"key_{index}") for index, name in enumerate(("kind", "detail", *whom))]
    sums = [func.sum(schema.savings.c[name]) for name in ("requests", "estimated", "nanos")]
    query = rows.select(*keys, *sums).group_by(*keys).order_by(func.abs(sums[-1]).desc()).limit(MOST_FINDINGS)
    return [Finding(row[0], row[1], row[2:-3], *map(int, row[-3:])) for row in connection.execute(query)]


def tag_names(connection: Connection, selection: Selection) -> list[str]:
    rows = _coarsest(selection)
    name = schema.tags.c.name
    query = select(name).where(schema.tags.c.label.in_(rows.select(rows.table.c.label))).distinct()
    return list(connection.scalars(query.order_by(name).limit(MOST_TAG_NAMES)))


def _coarsest(selection: Selection, groups: Sequence[str] = ()) -> Selected:
    needed = {name for name in (*groups, *selection.filters) if name in schema.GRAINS[-1].primary_key.columns}
    return Selected(next(grain for grain in schema.GRAINS if needed <= set(grain.c.keys())), selection)


def _row_key(rows: Selected, group: str) -> ColumnElement[Any]:
    """As in Redis, where a conversation is named with its tenant."""
    return rows.field("tenant") + ":" + rows.field(group) if group == "conversation" else rows.field(group)


def _totals(sums: Iterable[Any]) -> Totals:
    return Totals(*(int(value or 0) for value in sums))
