"""The usage API, which both the edge and the aggregator serve."""

import re
from collections.abc import Sequence
from datetime import date, datetime
from typing import Any

from aiohttp import web

from shared.config.usage import Usage
from shared.dialects.errors import Refusal
from shared.server.access import CALLER
from shared.server.role import Process
from shared.usage import export, layout, periods, reports
from shared.usage.totals import Row

MOST_ROWS = 1000
HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}


def add_routes(app: web.Application, process: Process) -> None:
    redis = process.store.client
    settings = process.config.usage

    async def summary(request: web.Request) -> web.Response:
        query = Query(request, settings, "group_by", "limit")
        group = query.choice("group_by", layout.GROUPS)
        limit = query.limit(100, MOST_ROWS)
        rows, total = await reports.summary(redis, query.scope, query.days(), group, limit)
        behind = await reports.seconds_behind(redis)
        return query.answer(reports.summary_columns(group), rows, group_by=group, total=total, behind_seconds=behind)

    async def misses(request: web.Request) -> web.Response:
        query = Query(request, settings, "limit")
        rows = await reports.dearest_misses(redis, query.scope, query.days(), query.limit(20, layout.MISSES_PER_DAY))
        return query.answer(reports.CALL_COLUMNS, rows)

    async def calls(request: web.Request) -> web.Response:
        query = Query(request, settings, "conversation", kept_days=settings.call_days, period="30d")
        if "conversation" not in request.query:
            raise Refusal(400, "conversation: give a key from the summary with group_by=conversation.")
        query.tenant = query.tenant or request[CALLER].tenant
        rows = await reports.conversation_calls(redis, query.tenant, query.days(), request.query["conversation"])
        return query.answer(reports.CALL_COLUMNS, rows)

    app.add_routes(web.get(f"/v1/usage/{handler.__name__}", handler) for handler in (summary, misses, calls))


class Query:
    """The parameters of one request, checked. A misspelt one is refused, since it would give the wrong figures."""

    def __init__(
        self, request: web.Request, settings: Usage, *own: str, kept_days: int | None = None, period: str = "today"
    ) -> None:
        self._given = request.query
        self._zone = settings.timezone
        known = ("period", "tenant", "format", *own)
        for name in self._given:
            if name not in known:
                raise Refusal(400, f"Unknown parameter {name[:50]!r}: use {', '.join(known)}.")
            if len(self._given.getall(name)) > 1:
                raise Refusal(400, f"{name}: give it once.")
        today = datetime.now(self._zone).date()
        self._period = periods.parse(self._given.get("period", period), today)
        self._kept = periods.latest(min(kept_days or settings.retention_days, settings.retention_days), today)
        self._format = self.choice("format", ("json", "csv"))
        self.tenant = _visible_tenant(request)

    @property
    def scope(self) -> str:
        return self.tenant or layout.EVERYONE

    def days(self) -> list[date]:
        return self._period.days_within(self._kept)

    def choice(self, name: str, choices: Sequence[str]) -> str:
        chosen = self._given.get(name, choices[0])
        if chosen not in choices:
            raise Refusal(400, f"{name}: choose one of {', '.join(choices)}.")
        return chosen

    def limit(self, default: int, most: int) -> int:
        text = self._given.get("limit", str(default))
        if not re.fullmatch(r"[0-9]{1,9}", text) or not 1 <= int(text) <= most:
            raise Refusal(400, f"limit: give a whole number from 1 to {most}.")
        return int(text)

    def answer(self, columns: Sequence[str], rows: list[Row], **more: Any) -> web.Response:
        first, last = self._period
        if self._format == "csv":
            saved_as = {"content-disposition": f'attachment; filename="kedge-usage-{first}-{last}.csv"'}
            return web.Response(text=export.as_csv(columns, rows), content_type="text/csv", headers=HEADERS | saved_as)
        about = {"from": first, "to": last, "timezone": str(self._zone), "retained_from": self._kept.first}
        body = layout.encode(about | {"tenant": self.tenant} | more | {"rows": rows})
        return web.Response(body=body, content_type="application/json", headers=HEADERS)


def _visible_tenant(request: web.Request) -> str | None:
    """None stands for every tenant."""
    caller = request[CALLER]
    asked = request.query.get("tenant")
    if not caller.admin:
        if asked not in (None, caller.tenant):
            raise Refusal(403, "Another tenant's usage needs an admin key.")
        return caller.tenant
    if asked is not None and not re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", asked):
        raise Refusal(400, "tenant: give a tenant's name from the config.")
    return asked
