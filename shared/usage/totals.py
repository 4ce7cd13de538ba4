"""The sums behind one row of a summary: how records add up, and how the sums are shown."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec

from shared.usage.record import Record

NANOS = 10**9  # Money is summed in whole billionths of a dollar, so the order of the sums cannot matter.
OTHER = "(other)"  # The row that takes in those for which there is no room.

Row = dict[str, Any]


class Totals(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Stored as a JSON array, in this order."""

    last_at: int = 0  # Unix milliseconds; the one field that is not a sum.
    requests: int = 0
    failed: int = 0
    cancelled: int = 0
    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    unreported: int = 0  # Attempts whose provider counted a prompt but gave no cache figures.
    unreported_tokens: int = 0
    cost: int = 0
    unpriced: int = 0
    baseline: int = 0
    savings: int = 0
    uncompared: int = 0  # Attempts that lack a cost or a baseline.
    misses: int = 0
    collapses: int = 0  # The misses that lost tokens.
    miss_tokens: int = 0
    miss_cost: int = 0
    unpriced_misses: int = 0
    estimated: int = 0  # Attempts whose price or usage was an estimate.


def of_record(record: Record) -> Totals:
    tokens = record.tokens
    miss = record.miss
    cost = _nanos(record.cost_usd)
    baseline = _nanos(record.baseline_usd)
    compared = record.cost_usd is not None and record.baseline_usd is not None
    unreported_tokens = 0 if record.reports_cache else tokens.prompt
    return Totals(
        last_at=int(record.at * 1000),
        requests=1,
        failed=int(record.outcome == "failed"),
        cancelled=int(record.outcome == "cancelled"),
        input=tokens.input,
        cache_read=tokens.cache_read,
        cache_write=tokens.cache_write,
        output=tokens.output,
        unreported=int(unreported_tokens > 0),
        unreported_tokens=unreported_tokens,
        cost=cost,
        unpriced=int(record.cost_usd is None),
        baseline=baseline if compared else 0,
        savings=baseline - cost if compared else 0,
        uncompared=int(not compared),
        misses=int(miss is not None),
        collapses=int(miss is not None and miss.tokens > 0),
        miss_tokens=miss.tokens if miss else 0,
        miss_cost=_nanos(miss.cost_usd) if miss else 0,
        unpriced_misses=int(miss is not None and miss.cost_usd is None),
        estimated=int(record.is_estimated),
    )


def add(parts: Sequence[Totals]) -> Totals:
    if len(parts) < 2:
        return parts[0] if parts else Totals()
    times, *columns = zip(*map(msgspec.structs.astuple, parts), strict=True)
    return Totals(max(times), *map(sum, columns))


def without(whole: Totals, part: Totals) -> Totals:
    sums = zip(msgspec.structs.astuple(whole)[1:], msgspec.structs.astuple(part)[1:], strict=True)
    return Totals(whole.last_at, *(all_of_it - some for all_of_it, some in sums))


def beyond(whole: Mapping[str, Totals], part: Mapping[str, Totals]) -> dict[str, Totals]:
    rest = {key: without(row, part.get(key, Totals())) for key, row in whole.items()}
    return {key: row for key, row in rest.items() if row.requests > 0}


def merge(tables: Iterable[Mapping[str, Totals]]) -> dict[str, Totals]:
    parts = defaultdict(list)
    for table in tables:
        for key, row in table.items():
            parts[key].append(row)
    return {key: add(rows) for key, rows in parts.items()}


def dearest_first(table: Mapping[str, Totals]) -> list[str]:
    """A row with no known cost is weighed by its tokens, at a billionth of a dollar each."""
    weights = {key: row.cost or row.input + row.cache_read + row.cache_write + row.output for key, row in table.items()}
    weights.pop(OTHER, None)
    return sorted(weights, key=weights.__getitem__, reverse=True)


def fold(table: Mapping[str, Totals], keep: list[str]) -> dict[str, Totals]:
    """Leave only the rows to keep, in that order, and one that holds all the rest."""
    kept = {key: table[key] for key in keep}
    rest = [totals for key, totals in table.items() if key not in kept]
    return kept | {OTHER: add(rest)} if rest else kept


def as_row(totals: Totals) -> Row:
    reported = totals.input + totals.cache_read + totals.cache_write - totals.unreported_tokens
    unknown_savings = totals.uncompared > 0 and totals.baseline == totals.savings == 0
    return {
        "requests": totals.requests,
        "failed": totals.failed,
        "cancelled": totals.cancelled,
        "input_tokens": totals.input,
        "cache_read_tokens": totals.cache_read,
        "cache_write_tokens": totals.cache_write,
        "output_tokens": totals.output,
        "hit_rate": round(totals.cache_read / reported, 6) if reported else None,
        "cost_usd": _dollars(totals.cost, totals.unpriced),
        "baseline_usd": _dollars(totals.baseline, totals.uncompared),
        "savings_usd": None if unknown_savings else totals.savings / NANOS,
        "misses": totals.misses,
        "collapses": totals.collapses,
        "miss_tokens": totals.miss_tokens,
        "miss_cost_usd": _dollars(totals.miss_cost, totals.unpriced_misses),
        "unpriced_requests": totals.unpriced,
        "unreported_requests": totals.unreported,
        "last_at": timestamp(totals.last_at / 1000) if totals.requests else None,
        "estimated_requests": totals.estimated,
    }


def timestamp(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")


def _nanos(dollars: float | None) -> int:
    return round((dollars or 0) * NANOS)


def _dollars(nanos: int, unknown_parts: int) -> float | None:
    """An unknown price must never read as free."""
    return None if unknown_parts and not nanos else nanos / NANOS
