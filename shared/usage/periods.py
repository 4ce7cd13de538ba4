"""Periods: runs of whole days in the configured time zone."""

from datetime import date, timedelta
from typing import NamedTuple

from shared.dialects.errors import Refusal

_DAYS_AGO = {"today": (0, 0), "yesterday": (1, 1), "7d": (6, 0), "30d": (29, 0), "90d": (89, 0)}


class Period(NamedTuple):
    first: date
    last: date

    def days_within(self, other: "Period") -> list[date]:
        first = max(self.first, other.first)
        last = min(self.last, other.last)
        return [first + timedelta(offset) for offset in range((last - first).days + 1)]

    def previous(self) -> "Period":
        """As many days, just before."""
        length = self.last - self.first + timedelta(1)
        try:
            return Period(self.first - length, self.last - length)
        except OverflowError:
            raise Refusal(400, "compare: the calendar has no period before this one.") from None


def latest(days: int, today: date) -> Period:
    return Period(today - timedelta(days - 1), today)


def parse(text: str, today: date, parameter: str = "period") -> Period:
    named = _named(today)
    if text in named:
        return named[text]
    first, dots, last = text.partition("..")
    try:
        period = Period(date.fromisoformat(first), date.fromisoformat(last if dots else first))
    except ValueError:
        choices = ", ".join(named if parameter == "period" else ["previous", *named])
        raise Refusal(400, f"{parameter}: use {choices}, a date, or a range such as 2026-03-01..2026-03-31.") from None
    if period.last < period.first:
        raise Refusal(400, f"{parameter}: the range ends before it begins.")
    return period


def _named(today: date) -> dict[str, Period]:
    monday = today - timedelta(today.weekday())
    month = today.replace(day=1)
    month_end = month - timedelta(1)
    return {name: Period(*(today - timedelta(days) for days in ago)) for name, ago in _DAYS_AGO.items()} | {
        "this-week": Period(monday, today),
        "last-week": latest(7, monday - timedelta(1)),
        "this-month": Period(month, today),
        "last-month": Period(month_end.replace(day=1), month_end),
    }
