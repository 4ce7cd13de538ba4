"""Advice: what to change, ranked by what it would have saved on the period's calls."""

from collections import defaultdict
from typing import NamedTuple

from shared.dialects.errors import Refusal
from shared.usage import fields, habits
from shared.usage.query import Query
from shared.usage.sources import Report, Sources
from shared.usage.totals import NANOS, Row

WHOM = ("tenant", "key", "tag:user", "tag:repo")  # Habits are told apart by these.
COLUMNS = ["kind", "savings_usd", "requests", "estimated_requests", "whom", "seen", "change", "setting", "text"]


class Finding(NamedTuple):
    kind: str
    detail: str
    whom: tuple[str, ...]  # A value for each of `WHOM`.
    requests: int  # On which the change would have saved something.
    estimated: int
    nanos: int


async def advice(query: Query, sources: Sources) -> Report:
    limit = query.limit(20)
    if not query.filters.keys().isdisjoint(("conversation", "hour")):
        raise Refusal(400, "Advice is kept by day and session: leave out the filters on hour and conversation.")
    findings = await sources.needed_database().findings(query.selection(query.period), WHOM)
    habitual: dict[tuple[str, tuple[str, ...]], list[Finding]] = defaultdict(list)
    for finding in findings:
        if finding.kind == habits.KEEP_WARM_OFF:  # One setting holds for all, so its losses count against its gains.
            habitual[finding.kind, ()].append(finding)
        elif finding.kind in habits.HABITS:
            habitual[finding.kind, finding.whom].append(finding)
    rows = [
        _row(kind, query.filters | dict(zip(WHOM, whom, strict=False)), found, sources)
        for (kind, whom), found in habitual.items()
    ]
    rows = sorted((row for row in rows if row["savings_usd"] > 0), key=lambda row: row["savings_usd"], reverse=True)
    return Report(COLUMNS, rows[:limit], {"cut": len(rows[limit:])})


def _row(kind: str, filters: dict[str, str], found: list[Finding], sources: Sources) -> Row:
    habit = habits.HABITS[kind]
    names = {name.removeprefix(fields.TAG): value for name, value in filters.items() if value != fields.NOT_SET}
    if "key" in names:
        names["key"] = sources.key_name(names["key"]) or names["key"]
    who = ", ".join(f"{name} {value}" for name, value in names.items()) or "everyone"
    seen = habits.sentence(kind, max(found, key=lambda finding: finding.nanos).detail)
    requests = sum(finding.requests for finding in found)
    return {
        "kind": kind,
        "savings_usd": sum(finding.nanos for finding in found) / NANOS,
        "requests": requests,
        "estimated_requests": sum(finding.estimated for finding in found),
        "whom": who,
        "filters": filters,
        "seen": seen,
        "change": habit.change,
        "setting": habit.setting,
        "text": f"{seen} Seen on {requests:,} call{'' if requests == 1 else 's'}, for {who}. {habit.change}",
    }
