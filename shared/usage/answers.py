"""From a question to the body of its reply, in whichever process has the sources."""

import asyncio
import hashlib
import re
from dataclasses import replace
from datetime import date
from typing import Any

import msgspec

from shared.usage import advice, export, fields, layout, listings, summaries
from shared.usage.periods import Period
from shared.usage.query import Query
from shared.usage.sources import DatabaseDown, NeedsDatabase, Report, Sources, refusal_without_database


class Answer(msgspec.Struct, frozen=True):
    body: bytes
    content_type: str
    headers: dict[str, str] = {}


async def answer(query: Query, sources: Sources, *, has_database: bool) -> Answer:
    """Where the database does not answer, Redis says what it can. Raises `Refusal`."""
    if "key" in query.filters:
        query.filters["key"] = sources.key_id(query.filters["key"], query.filters.get("tenant"))
    try:
        report = await REPORTS[query.route](query, sources)
    except DatabaseDown:
        return await answer(query, replace(sources, database=None), has_database=True)
    except NeedsDatabase:
        raise refusal_without_database(has_database) from None
    if query.format == "csv":
        saved_as = {"content-disposition": f'attachment; filename="{_file_name(query)}"'}
        text = await asyncio.to_thread(export.as_csv, report.columns, report.rows)
        return Answer(text.encode(), "text/csv; charset=utf-8", saved_as)
    about: dict[str, Any] = {
        "timezone": str(query.settings.timezone),
        "retained_from": query.kept.first,
        "tenant": query.filters.get("tenant"),
        "filters": query.filters,
        "database": _database_state(sources, has_database),
    } | report.about
    about |= _dates(query.period, about["retained_from"])
    if query.compared:
        about["compare"] = _dates(query.compared, about["retained_from"])
    return Answer(layout.encode(about | {"rows": report.rows}), "application/json")


async def _fields(query: Query, sources: Sources) -> Report:
    names = list(layout.GROUPS)
    if sources.database:
        tags = await sources.database.tag_names(query.selection(query.period))
        names = [*fields.NAMES, *(fields.TAG + name for name in tags)]
    return Report(["field"], [{"field": name} for name in names])


REPORTS = {
    "summary": summaries.summary,
    "calls": listings.calls,
    "misses": listings.misses,
    "advice": advice.advice,
    "fields": _fields,
}


def _database_state(sources: Sources, has_database: bool) -> str:
    if sources.database:
        return "up"
    return "down" if has_database else "none"


def _dates(period: Period, retained_from: date) -> dict[str, Any]:
    if retained_from <= period.first:
        kept = "all"
    elif retained_from <= period.last:
        kept = "part"
    else:
        kept = "none"
    return {"from": period.first, "to": period.last, "kept": kept}


def _file_name(query: Query) -> str:
    """Two views never share one. Filters are anyone's text, so a digest stands for them."""
    others = sorted(item for item in query.filters.items() if item[0] != "tenant")
    parts = [
        "kedge",
        "usage" if query.route == "summary" else query.route,
        query.filters.get("tenant", "all-tenants"),
        *(["by", *query.groups] if query.groups else []),
        *query.period,
        *(["against", *query.compared] if query.compared else []),
        *([hashlib.sha256(layout.encode(others)).hexdigest()[:8]] if others else []),
    ]
    return re.sub(r"[^A-Za-z0-9_.-]", "-", "-".join(map(str, parts))) + ".csv"
