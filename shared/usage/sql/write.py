"""Adding records and forgetting old days. Each function is one transaction's work."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, Table, case, delete, func, select

from shared.config.usage import Usage
from shared.usage import fields, habits, layout, totals
from shared.usage.record import Record
from shared.usage.sql import schema
from shared.usage.sql.engine import upsert
from shared.usage.totals import NANOS, Row

LARGEST = 10**14  # Of one attempt's tokens or billionths of a dollar, so that no absurd report overflows a sum.
LATEST = ("last_at", "last_day")  # Columns that keep their highest value, where the others add up.


class Entry(NamedTuple):
    record: Record
    values: Row  # By field, with the label's id and the columns of the call's own row.
    sums: tuple[int, ...]


def add(connection: Connection, records: Iterable[Record], settings: Usage) -> int:
    """Only a record that is new to the table of calls adds to the totals. Gives how many were."""
    entries = {fields.storable(record.id): _entry(record, settings) for record in records}
    names = schema.calls.c.keys()
    rows = [{name: entry.values[name] for name in names} for _, entry in sorted(entries.items())]
    insert = upsert(connection, schema.calls).on_conflict_do_nothing().returning(schema.calls.c.id)
    fresh = [entries[name] for name in connection.scalars(insert, rows)] if rows else []
    _add_labels(connection, fresh)
    for grain in schema.GRAINS:
        _add_sums(connection, grain, ((entry.values, entry.sums) for entry in fresh))
    _add_sums(connection, schema.savings, (saving for entry in fresh for saving in _savings(entry)))
    return len(fresh)


def forget_a_day(connection: Connection, calls_from: date, totals_from: date) -> bool:
    """Drop the oldest day of each table, if it is no longer kept. Gives whether there was one."""
    found = False
    for table in (schema.calls, schema.savings, *schema.GRAINS):
        oldest = connection.scalar(select(func.min(table.c.day)))
        if oldest and oldest < str(calls_from if table is schema.calls else totals_from):
            connection.execute(delete(table).where(table.c.day == oldest))
            found = True
    if not found:
        unused = schema.labels.c.last_day < str(totals_from)
        connection.execute(delete(schema.tags).where(schema.tags.c.label.in_(select(schema.labels.c.id).where(unused))))
        connection.execute(delete(schema.labels).where(unused))
    return found


def _entry(record: Record, settings: Usage) -> Entry:
    call = msgspec.structs.replace(layout.call_of(record), tags=record.tags)
    given = fields.values_of(call, settings.timezone)
    values = {fields.storable(name): fields.storable(value) for name, value in given.items()}
    label = sorted(item for item in values.items() if item[0] in schema.LABEL_FIELDS or item[0].startswith(fields.TAG))
    sums = msgspec.structs.astuple(totals.of_record(record))
    if max(sums) > LARGEST or min(sums) < -LARGEST:
        sums = tuple(map(_bounded, sums))
    own = {
        "id": fields.storable(call.id),
        "at": call.at,
        "label": int.from_bytes(hashlib.sha256(layout.encode(label)).digest()[:8], signed=True),
        "miss_cost": sums[schema.TOTALS.index("miss_cost")],
        "miss_tokens": sums[schema.TOTALS.index("miss_tokens")],
        "attempt": layout.encode(call).decode(),
    }
    return Entry(record, values | own, sums)


def _bounded(number: float) -> int:
    return round(max(-LARGEST, min(LARGEST, number)))


def _savings(entry: Entry) -> Iterable[tuple[Row, tuple[int, ...]]]:
    for kind, detail, dollars in habits.savings_of(entry.record):
        saved = dollars > 0
        sums = (int(saved), int(saved and entry.record.is_estimated), _bounded(dollars * NANOS))
        yield entry.values | {"kind": kind, "detail": fields.storable(detail)}, sums


def _add_labels(connection: Connection, entries: list[Entry]) -> None:
    latest = {entry.values["label"]: entry.values for entry in sorted(entries, key=lambda entry: entry.record.at)}
    labels = [
        {"id": label, "last_day": values["day"]} | {name: values[name] for name in schema.LABEL_FIELDS}
        for label, values in sorted(latest.items())
    ]
    _merge(connection, schema.labels, labels, ["last_day"])
    tags = [
        {"label": label, "name": name.removeprefix(fields.TAG), "value": value}
        for label, values in sorted(latest.items())
        for name, value in values.items()
        if name.startswith(fields.TAG)
    ]
    if tags:
        connection.execute(upsert(connection, schema.tags).on_conflict_do_nothing(), tags)


def _add_sums(connection: Connection, table: Table, parts: Iterable[tuple[Row, tuple[int, ...]]]) -> None:
    """Rows go in the order of their keys, so that two aggregators take their locks in one order."""
    keys = table.primary_key.columns.keys()
    summed = [name for name in table.c.keys() if name not in keys]  # noqa: SIM118
    joins = [max if name in LATEST else sum for name in summed]
    grouped = defaultdict(list)
    for values, sums in parts:
        grouped[tuple(values[name] for name in keys)].append(sums)
    rows = []
    for key, all_sums in sorted(grouped.items()):
        joined = (join(column) for join, column in zip(joins, zip(*all_sums, strict=True), strict=True))
        rows.append(dict(zip((*keys, *summed), (*key, *joined), strict=True)))
    _merge(connection, table, rows, summed)


def _merge(connection: Connection, table: Table, rows: list[Row], changing: Sequence[str]) -> None:
    if not rows:
        return
    insert = upsert(connection, table)

    def merged(name: str) -> Any:
        old = table.c[name]
        new = insert.excluded[name]
        return case((new > old, new), else_=old) if name in LATEST else old + new

    changes = {name: merged(name) for name in changing}
    connection.execute(insert.on_conflict_do_update(index_elements=table.primary_key.columns, set_=changes), rows)
