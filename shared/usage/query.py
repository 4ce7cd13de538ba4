"""The parameters of one question, checked. A misspelt one is refused, since it would give the wrong figures."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec

from shared.config.tenants import NAME_PATTERN
from shared.config.usage import Usage
from shared.dialects.errors import Refusal
from shared.usage import fields, layout, periods
from shared.usage.fields import Selection
from shared.usage.periods import Period

MOST_FILTERS = 16
MOST_ROWS = 1000
MOST_CSV_ROWS = 10_000


class Route(NamedTuple):
    parameters: tuple[str, ...]  # Beside the period, the format and the filters.
    period: str


ROUTES = {
    "summary": Route(("group_by", "compare", "limit"), "today"),
    "calls": Route(("group_by", "compare", "limit", "offset"), "30d"),
    "misses": Route(("limit",), "today"),
    "advice": Route(("limit",), "7d"),
    "fields": Route((), "30d"),
}


class Question(msgspec.Struct, frozen=True):
    """A request, as an edge can pass it to an aggregator."""

    route: str
    parameters: list[tuple[str, str]]
    tenant: str  # The caller's.
    admin: bool


class Query:
    def __init__(self, question: Question, settings: Usage) -> None:
        self.route = question.route
        self.settings = settings
        self._given = _checked(question)
        self.today = datetime.now(settings.timezone).date()
        self.kept = periods.latest(settings.retention_days, self.today)
        self.period = periods.parse(self._given.get("period", ROUTES[self.route].period), self.today)
        self.compared = self._compared()
        self.format = self._choice("format", ("json", "csv"))
        self.groups = self._groups()
        self.filters = _filters(question, self._given)

    def selection(self, period: Period) -> Selection:
        return Selection(period.days_within(self.kept), self.filters)

    def limit(self, default: int, most: int = MOST_ROWS) -> int:
        return self._number("limit", default, 1, MOST_CSV_ROWS if self.format == "csv" else most)

    def offset(self) -> int:
        return self._number("offset", 0, 0, 10**8)

    def _number(self, name: str, default: int, least: int, most: int) -> int:
        text = self._given.get(name, str(default))
        if not re.fullmatch(r"[0-9]{1,9}", text) or not least <= int(text) <= most:
            raise Refusal(400, f"{name}: give a whole number from {least} to {most}.")
        return int(text)

    def _choice(self, name: str, choices: Sequence[str]) -> str:
        chosen = self._given.get(name, choices[0])
        if chosen not in choices:
            raise Refusal(400, f"{name}: choose one of {', '.join(choices)}.")
        return chosen

    def _compared(self) -> Period | None:
        text = self._given.get("compare")
        if text is None:
            return None
        return self.period.previous() if text == "previous" else periods.parse(text, self.today, "compare")

    def _groups(self) -> list[str]:
        if "group_by" not in self._given:
            return ["shape"] if self.route == "summary" else []
        groups = [name.strip() for name in self._given["group_by"].split(",")]
        if len(groups) > 2 or len(set(groups)) < len(groups) or not all(map(fields.is_field, groups)):
            raise Refusal(400, f"group_by: choose one of {fields.CHOICES}, or two of them with a comma between.")
        return groups


def _checked(question: Question) -> dict[str, str]:
    known = ("period", "format", *ROUTES[question.route].parameters)
    given = {}
    for name, value in question.parameters:
        if name not in known and not fields.is_field(name):
            raise Refusal(
                400, f"Unknown parameter {name[:50]!r}: use {', '.join(known)}, or filter by {fields.CHOICES}."
            )
        if name in given:
            raise Refusal(400, f"{name}: give it once.")
        given[name] = value
    return given


def _filters(question: Question, given: dict[str, str]) -> dict[str, str]:
    filters = {
        name: value[: layout.NAME_LENGTH if name in layout.OPEN_GROUPS else fields.LONGEST_VALUE]
        for name, value in given.items()
        if fields.is_field(name)
    }
    if len(filters) > MOST_FILTERS:
        raise Refusal(400, f"Give at most {MOST_FILTERS} filters.")
    asked = filters.get("tenant")
    if not question.admin and asked not in (None, question.tenant):
        raise Refusal(403, "Another tenant's usage needs an admin key.")
    if asked is not None and not re.fullmatch(NAME_PATTERN, asked):
        raise Refusal(400, "tenant: give a tenant's name from the config.")
    names_conversation = question.route == "calls" and "conversation" in filters  # Two tenants may use one name.
    if not question.admin or names_conversation:
        filters.setdefault("tenant", question.tenant)
    return filters
