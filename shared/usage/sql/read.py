"""The queries. Names that users give reach them only as bound values."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import date
from typing import Any

from sqlalchemy import ColumnElement, Connection, FromClause, Select, Table, and_, func, select

from shared.usage import fields, layout, totals
from shared.usage.advice import Finding
from shared.usage.fields import Selection
from shared.usage.layout import StoredAttempt
from shared.usage.sql import engine, schema
from shared.usage.totals import Totals

MANY_VALUES = ("conversation", "session")
MOST_FINDINGS = 20_000
MOST_TAG_NAMES = 100
FEW_ROWS = 20_000  # Fetching a row by its label costs several times as much as passing it in a scan.


class Selected:
    """A table's rows for a selection, joined to as much of their labels as is asked for."""

    def __init__(self, table: FromClause, selection: Selection | None, *, is_few: bool = False) -> None:
        self.table = table
        self.is_few = is_few  # They are then fetched by their labels, and no other tenant's row is read.
        self._selection = selection
        self._joined: FromClause = table
        self._has_labels = False
        self._tags: dict[str, FromClause] = {}

    def field(self, name: str) -> ColumnElement[Any]:
        if name.startswith(fields.TAG):
            return func.coalesce(self._tag(name.removeprefix(fields.TAG)).c.value, fields.NOT_SET)
        if name in self.table.c:
            return self.table.c[name]
        if not self._has_labels:
            self._joined = self._joined.join(schema.labels, schema.labels.c.id == self.table.c.label)
            self._has_labels = True
        return schema.labels.c[name]

    def select(self, *columns: ColumnElement[Any]) -> Select[*tuple[Any, ...]]:
        conditions = self._conditions(self._selection) if self._selection else []
        return select(*columns).select_from(self._joined).where(*conditions)

    def sums(self) -> list[ColumnElement[Any]]:
        columns = self.table.c
        latest = func.max(columns.last_at).label("last_at")
        return [latest, *(func.sum(columns[name]).label(name) for name in schema.TOTALS[1:])]

    def by_label(self, sums: list[ColumnElement[Any]], *own_fields: str) -> "Selected":
        """The same sums in fewer rows, so that each label is looked up once."""
        keys = [self.table.c[name] for name in ("label", *own_fields)]
        return Selected(self.select(*keys, *sums).group_by(*keys).subquery(), None)

    def dearest(self, groups: list[str], limit: int, *columns: ColumnElement[Any]) -> Select[*tuple[Any, ...]]:
        """Each group's keys, then the columns."""
        keys = {group: self.field(group).label(f"key_{index}") for index, group in enumerate(groups)}
        parts: list[ColumnElement[Any]] = [*keys.values()]
        if "conversation" in keys:  # Named with its tenant, as in Redis. The two sort faster apart than joined.
            parts.append(self.field("tenant"))
            keys["conversation"] = (self.field("tenant") + ":" + self.field("conversation")).label("named")
        order = (func.sum(self.table.c.cost).desc(), func.sum(self.table.c.output).desc())
        return self.select(*keys.values(), *columns).group_by(*parts).order_by(*order).limit(limit)

    def _conditions(self, selection: Selection) -> list[ColumnElement[bool]]:
        columns = self.table.c
        days = [str(day) for day in selection.days]
        filters = {name: fields.storable(value) for name, value in selection.filters.items()}
        conditions = [columns[name] == value for name, value in filters.items() if name in columns]
        of_label = {name: value for name, value in filters.items() if name not in columns}
        if self.is_few:
            conditions.append(engine.Among(columns.label, _labels_with(of_label).scalar_subquery()))
            # A range takes one search for each label. The `concat` keeps the list off the indexes by day.
            conditions.append(and_(schema.BY_LABEL, columns.day.between(min(days), max(days))))
            return [*conditions, columns.day.concat("").in_(days)]
        if of_label:
            conditions.append(columns.label.in_(_labels_with(of_label)))
        return [*conditions, columns.day.in_(days)]

    def _tag(self, name: str) -> FromClause:
        if name not in self._tags:
            tag = self._tags[name] = schema.tags.alias()
            is_it = (tag.c.label == self.table.c.label) & (tag.c.name == fields.storable(name))
            self._joined = self._joined.outerjoin(tag, is_it)
        return self._tags[name]


def table(connection: Connection, selection: Selection, groups: list[str], limit: int) -> dict[str, Totals]:
    """The dearest rows, and one for all the rest."""
    rows = _coarsest(connection, selection, groups)
    if not any(group in rows.table.c for group in groups):
        rows = rows.by_label(rows.sums())
    query = rows.dearest(groups, limit, *rows.sums())
    if many := next((name for name in MANY_VALUES if name in groups), None):
        # Sorting takes most of the time, so rank by the cost alone, and add up every figure only for the winners.
        winners = rows.dearest(groups, limit, func.min(rows.field(many)).label("winner")).subquery()
        query = query.where(rows.field(many).in_(select(winners.c.winner)))
    found = connection.execute(query)
    named = {fields.JOINT.join(row[: len(groups)]): _totals(row[len(groups) :]) for row in found}
    if len(named) < limit:
        return named
    rest = totals.without(total(connection, selection), totals.add([*named.values()]))
    return totals.merge([named, {totals.OTHER: rest}]) if rest.requests else named


def total(connection: Connection, selection: Selection) -> Totals:
    rows = _coarsest(connection, selection)
    return _totals(connection.execute(rows.select(*rows.sums())).one())


def requests_by_day(connection: Connection, selection: Selection) -> dict[date, int]:
    rows = _coarsest(connection, selection)
    day = rows.field("day")
    found = connection.execute(rows.select(day, func.sum(rows.table.c.requests)).group_by(day))
    return {date.fromisoformat(row[0]): int(row[1]) for row in found}


def latest_calls(connection: Connection, selection: Selection, limit: int, offset: int) -> list[StoredAttempt]:
    calls = schema.calls.c
    rows = _rows(connection, schema.calls, selection)
    # By time alone: given the primary key's order, SQLite would walk that, and not the index of a narrow filter.
    is_narrow = rows.is_few or not selection.filters.keys().isdisjoint(MANY_VALUES)
    order = (calls.at, calls.id) if is_narrow else (calls.day, calls.at, calls.id)
    query = rows.select(calls.attempt).order_by(*(column.desc() for column in order))
    return list(map(layout.decode_call, connection.scalars(query.limit(limit).offset(offset))))


def dearest_misses(connection: Connection, selection: Selection, limit: int) -> list[StoredAttempt]:
    """Many are read day by day, as the index has each day's in order."""
    calls = schema.calls.c
    found: list[tuple[int, int, str]] = []
    parts = [_rows(connection, schema.calls, selection)]
    if not parts[0].is_few:
        days = requests_by_day(connection, selection)
        parts = [Selected(schema.calls, replace(selection, days=[day])) for day in days]
    for rows in parts:
        query = rows.select(calls.miss_cost, calls.miss_tokens, calls.attempt).where(schema.HAS_MISS)
        ranked = query.order_by(calls.miss_cost.desc(), calls.miss_tokens.desc()).limit(limit)
        found += map(tuple, connection.execute(ranked))
    return [layout.decode_call(attempt) for _, _, attempt in sorted(found, reverse=True)[:limit]]


def findings(connection: Connection, selection: Selection, whom: Sequence[str]) -> list[Finding]:
    summed = ("requests", "estimated", "nanos")
    parts: list[ColumnElement[Any]] = [func.sum(schema.savings.c[name]).label(name) for name in summed]
    rows = _rows(connection, schema.savings, selection).by_label(parts, "kind", "detail")
    keys = [rows.field(name).label(f"key_{index}") for index, name in enumerate(("kind", "detail", *whom))]
    sums = [func.sum(rows.table.c[name]) for name in summed]
    query = rows.select(*keys, *sums).group_by(*keys).order_by(func.abs(sums[-1]).desc()).limit(MOST_FINDINGS)
    return [Finding(row[0], row[1], row[2:-3], *map(int, row[-3:])) for row in connection.execute(query)]


def tag_names(connection: Connection, selection: Selection) -> list[str]:
    rows = _coarsest(connection, selection)
    name = schema.tags.c.name
    query = select(name).where(schema.tags.c.label.in_(rows.select(rows.table.c.label))).distinct()
    return list(connection.scalars(query.order_by(name).limit(MOST_TAG_NAMES)))


def _coarsest(connection: Connection, selection: Selection, groups: Sequence[str] = ()) -> Selected:
    needed = {name for name in (*groups, *selection.filters) if name in schema.GRAINS[-1].primary_key.columns}
    return _rows(connection, next(grain for grain in schema.GRAINS if needed <= set(grain.c.keys())), selection)


def _rows(connection: Connection, table: Table, selection: Selection) -> Selected:
    """They are few if neither the tenant's labels nor its rows of those days go past `FEW_ROWS`."""
    is_keyed = table is schema.GRAINS[0] or "conversation" in selection.filters  # An index by day finds just these.
    if is_keyed or "tenant" not in selection.filters or not selection.days:
        return Selected(table, selection)
    labels = _labels_with({"tenant": fields.storable(selection.scope)})
    rows = Selected(table, selection.of_tenant(), is_few=True).select(table.c.label)
    engine.avoid_scans(connection, True)
    is_few = all(connection.scalar(query.offset(FEW_ROWS).limit(1)) is None for query in (labels, rows))
    engine.avoid_scans(connection, is_few)
    return Selected(table, selection, is_few=is_few)


def _labels_with(values: dict[str, str]) -> Select[*tuple[Any, ...]]:
    """They are found once, which is quicker than looking up each row's, and among the tenant's alone."""
    labels = Selected(select(schema.labels.c.id.label("label"), schema.labels).subquery(), None)
    matches = [labels.field(name) == value for name, value in values.items()]
    return labels.select(labels.table.c.label).where(*matches).correlate(None)


def _totals(sums: Iterable[Any]) -> Totals:
    return Totals(*(int(value or 0) for value in sums))
