"""Periods: runs of whole days in the configured time zone."""

from datetime import date, timedelta
from typing import NamedTuple

from shared.dialects.errors import Refusal

_DAYS_AGO = {"today": (0, 0), "yesterday": (1, 1), "7d": (6, 0), "30d": (29, 0)}


class Period(NamedTuple):
    first: date
    last: date

    def days_within(self, other: "Period") -> list[date]:
        first = max(self.first, other.first)
        last = min(self.last, other.last)
        return [first + timedelta(offset) for offset in range((last - first).days + 1)]


def latest(days: int, today: date) -> Period:
    return Period(today - timedelta(days - 1), today)


def parse(text: str, today: date) -> Period:
    if text in _DAYS_AGO:
        return Period(*(today - timedelta(days) for days in _DAYS_AGO[text]))
    first, dots, last = text.partition("..")
    try:
        period = Period(date.fromisoformat(first), date.fromisoformat(last if dots else first))
    except ValueError:
        choices = ", ".join(_DAYS_AGO)
        raise Refusal(400, f"period: use {choices}, a date, or a range such as 2026-03-01..2026-03-31.") from None
    if period.last < period.first:
        raise Refusal(400, "period: the range ends before it begins.")
    return period
