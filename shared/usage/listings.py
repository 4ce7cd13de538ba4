"""Lists of single attempts: the dearest misses, and calls."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import date, datetime, tzinfo

from shared.usage import fields, habits, layout, periods, reports, totals
from shared.usage.fields import Selection
from shared.usage.layout import StoredAttempt
from shared.usage.periods import Period
from shared.usage.query import MOST_CSV_ROWS, MOST_ROWS, Query
from shared.usage.sources import Report, Sources
from shared.usage.totals import Row

MOST_NUMBERED = 20_000  # Of one conversation's attempts, the latest.
COLUMNS = (
    *("at", "request_id", "tenant", "conversation", "shape", "tool_count", "model", "provider", "target_model"),
    *("outcome", "status", "input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens"),
    *("cost_usd", "baseline_usd", "cause", "detail", "miss_tokens", "miss_cost_usd"),
    *("id", "key", "session", "tags", "estimated", "why", "change"),
)


@dataclass(frozen=True)
class Conversation:
    """All that is kept of one, whatever the period."""

    attempts: list[StoredAttempt] = field(default_factory=list)  # In order of time.
    counted: dict[date, int] = field(default_factory=dict)  # Those that are no longer kept too.

    def numbers(self, zone: tzinfo) -> dict[str, int]:
        """By request: a retry has its call's number, and a ping has none."""
        kept = Counter(_day(attempt, zone) for attempt in self.attempts)
        numbers: dict[str, int] = {}
        lost = {day: sum(n - kept[then] for then, n in self.counted.items() if then <= day) for day in kept}
        for attempt in self.attempts:
            if not attempt.is_ping:
                numbers.setdefault(attempt.request_id, max(0, lost[_day(attempt, zone)]) + len(numbers) + 1)
        return numbers


async def misses(query: Query, sources: Sources) -> Report:
    limit = query.limit(20, layout.MISSES_PER_DAY)
    selection = query.selection(query.period)
    found = []
    if selection.filters_only("tenant"):
        found += await reports.dearest_misses(sources.redis, selection, limit)
    if sources.database or not selection.filters_only("tenant"):
        found += await sources.needed_database().dearest_misses(selection, limit)
    ranked = sorted(_once_each(found), key=_miss_size, reverse=True)
    return Report(list(COLUMNS), [_row(attempt) for attempt in ranked[:limit]])


async def calls(query: Query, sources: Sources) -> Report:
    conversation = await _conversation(query, sources) if "conversation" in query.filters else Conversation()
    numbers = conversation.numbers(query.settings.timezone)
    rows, counted = await _page(query, sources, conversation, query.period)
    about = {"cut": max(0, counted - len(rows)), "state": await _state(query, sources, rows, counted)}
    columns = [*COLUMNS, "number", "is_ping", *(group for group in query.groups if group not in COLUMNS)]
    if query.compared:
        earlier, _ = await _page(query, sources, conversation, query.compared)
        rows = [row | {"period": "previous"} for row in earlier] + [row | {"period": "current"} for row in rows]
        columns.append("period")
    rows = [row | {"number": None if row["is_ping"] else numbers.get(row["request_id"])} for row in rows]
    return Report(columns, rows, about | {"retained_from": _kept(query, sources).first})


async def _conversation(query: Query, sources: Sources) -> Conversation:
    filters = {name: query.filters[name] for name in ("tenant", "conversation")}
    whole = Selection(query.kept.days_within(query.kept), filters)
    name = layout.conversation(filters["tenant"], filters["conversation"])
    rows = await reports.row_by_day(sources.redis, whole, "conversation", name)
    counted = Counter({day: row.requests for day, row in rows.items()})
    found = await reports.conversation_calls(sources.redis, whole.days[-query.settings.redis_call_days :], name)
    if sources.database:
        counted |= Counter(await sources.database.requests_by_day(whole))
        found += await sources.database.latest_calls(whole, MOST_NUMBERED, 0)
    attempts = sorted(_once_each(found), key=lambda attempt: attempt.at)
    return Conversation(attempts, counted | Counter(_day(each, query.settings.timezone) for each in attempts))


async def _page(query: Query, sources: Sources, conversation: Conversation, period: Period) -> tuple[list[Row], int]:
    """The period's latest attempts in order of their groups and then of time, and how many it had in all."""
    zone = query.settings.timezone
    selection = query.selection(period)
    is_conversation = selection.filters.keys() == {"tenant", "conversation"}
    limit = query.limit(MOST_CSV_ROWS if is_conversation else MOST_ROWS, MOST_CSV_ROWS)
    if is_conversation:
        within = [attempt for attempt in conversation.attempts if period.first <= _day(attempt, zone) <= period.last]
        latest = within[::-1][query.offset() :][:limit]
        counted = sum(conversation.counted.get(day, 0) for day in selection.days)
    else:
        latest = await sources.needed_database().latest_calls(selection, limit, query.offset())
        counted = (await sources.needed_database().total(selection)).requests
    rows = [_groups(attempt, query) | _row(attempt) for attempt in reversed(latest)]
    return sorted(rows, key=lambda row: [row[group] or "" for group in query.groups]), counted


async def _state(query: Query, sources: Sources, rows: list[Row], counted: int) -> str:
    if rows:
        return "listed"
    selection = query.selection(query.period)
    only_in_redis = not sources.database or totals.beyond(*await reports.counted_and_sent(sources.redis, selection))
    # On a crowded day Redis gives up the rows of the cheapest conversations, and their calls.
    crowded = only_in_redis and await reports.row_by_day(sources.redis, selection, "conversation", totals.OTHER)
    return "not-kept" if counted or crowded or query.period.first < query.kept.first else "none"


def _kept(query: Query, sources: Sources) -> Period:
    settings = query.settings
    return periods.latest(settings.database_call_days if sources.database else settings.redis_call_days, query.today)


def _once_each(attempts: list[StoredAttempt]) -> list[StoredAttempt]:
    """The later copy wins: the database's has the tags."""
    return list({attempt.id: attempt for attempt in attempts}.values())


def _day(attempt: StoredAttempt, zone: tzinfo) -> date:
    return datetime.fromtimestamp(attempt.at, zone).date()


def _miss_size(attempt: StoredAttempt) -> tuple[float, int]:
    return (attempt.miss.cost_usd or 0, attempt.miss.tokens) if attempt.miss else (0, 0)


def _groups(attempt: StoredAttempt, query: Query) -> Row:
    values = fields.values_of(attempt, query.settings.timezone) if query.groups else {}
    return {group: values.get(group, fields.NOT_SET) for group in query.groups}


def _row(call: StoredAttempt) -> Row:
    miss = call.miss
    fresh, read, written, output = call.tokens
    why, change = habits.explained(miss) if miss else (None, None)
    return {
        "at": totals.timestamp(call.at),
        "request_id": call.request_id,
        "tenant": call.tenant,
        "conversation": call.conversation,
        "shape": call.shape,
        "tool_count": call.tool_count,
        "model": call.model,
        "provider": call.provider,
        "target_model": call.target_model,
        "outcome": call.outcome,
        "status": call.status,
        "input_tokens": fresh,
        "cache_read_tokens": read,
        "cache_write_tokens": written,
        "output_tokens": output,
        "cost_usd": call.cost_usd,
        "baseline_usd": call.baseline_usd,
        "cause": miss.cause if miss else None,
        "detail": miss.detail if miss else None,
        "miss_tokens": miss.tokens if miss else 0,
        "miss_cost_usd": miss.cost_usd if miss else 0.0,
        "id": call.id,
        "key": call.key or None,
        "session": call.session or None,
        "tags": call.tags,
        "estimated": call.is_estimated,
        "why": why,
        "change": change,
        "is_ping": call.is_ping,
    }
