"""Tells a webhook when a budget passes a threshold, and when it first turns a call away.

One worker at a time holds a lease and looks at every budget. An alert is marked in its budget's account once the
webhook has taken it, so it goes once in a period, and goes again only if that was not heard.
"""

import asyncio
import contextlib
import hashlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import aiohttp
import structlog
from redis.exceptions import RedisError

from shared.redis import keys
from shared.server.budgets import Balance, balances
from shared.server.role import Process

ROUND_SECONDS = 1
RETRY_SECONDS = 5
POST_SECONDS = 10
LEASE_SECONDS = 30  # Longer than one post, before each of which it is renewed.
log = structlog.get_logger()


class Alert(NamedTuple):
    balance: Balance
    percent: int | None  # None for a refusal.

    @property
    def mark(self) -> str:
        return f"told:{self.balance.budget.usd}:{self.percent or 'refused'}"

    def body(self) -> dict[str, object]:
        balance = self.balance
        budget = balance.budget
        what = f"has reached {self.percent}% of its budget" if self.percent else "had a call refused by its budget"
        sums = f"${balance.spent_usd:.2f} of ${budget.usd:g} a {budget.period} is spent"
        owner = f"{budget.owner} ({balance.key_name})" if balance.key_name else budget.owner
        return {
            "id": hashlib.sha256(f"{budget.account} {self.mark}".encode()).hexdigest()[:24],
            "type": "budget.threshold" if self.percent else "budget.refused",
            "percent": self.percent,
            "text": f"Kedge: {_for_chat(owner)} {what}: {sums}. It resets on {budget.end:%F}.",
            **balance.describe(),
        }


def _for_chat(text: str) -> str:
    """Slack shows `text`, and would take these for a mention or a link."""
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _due(balance: Balance, percents: Sequence[int]) -> Iterator[Alert]:
    budget = balance.budget
    reached = [each for each in sorted(set(percents)) if 0 < balance.spent_usd >= round(budget.usd * each / 100, 9)]
    alerts = [Alert(balance, percent) for percent in reached]
    if budget.refused_mark in balance.marks:
        alerts.append(Alert(balance, None))
    return (alert for alert in alerts if alert.mark not in balance.marks)


class BudgetAlerts:
    def __init__(self, process: Process) -> None:
        self._process = process
        self._store = process.store

    async def run(self) -> None:
        while True:
            await asyncio.sleep(ROUND_SECONDS)
            if url := self._process.config.alerts.webhook_url:
                with contextlib.suppress(RedisError):
                    await self._round(str(url))

    async def _round(self, url: str) -> None:
        if not await self._store.ask("SET", keys.BUDGET_ALERTS, 1, "NX", "EX", LEASE_SECONDS):
            self._store.tell("EXPIRE", keys.BUDGET_ALERTS, LEASE_SECONDS, "LT")  # In case the clock has stepped back.
            return
        pause = ROUND_SECONDS
        try:
            percents = self._process.config.alerts.budget_percents
            for alert in [alert for balance in await balances(self._process) for alert in _due(balance, percents)]:
                await self._store.ask("EXPIRE", keys.BUDGET_ALERTS, LEASE_SECONDS)
                if await _post(url, alert):
                    await self._store.ask("HSET", alert.balance.budget.account, alert.mark, 1)
                else:
                    pause = RETRY_SECONDS
        finally:
            self._store.tell("EXPIRE", keys.BUDGET_ALERTS, pause)


async def _post(url: str, alert: Alert) -> bool:
    """No log line names the URL, which is a secret."""
    names = {"owner": alert.balance.budget.owner, "percent": alert.percent}
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(POST_SECONDS), trust_env=True) as http,
            http.post(url, json=alert.body(), allow_redirects=False) as response,
        ):
            fault = "" if response.status < 300 else str(response.status)
    except (aiohttp.ClientError, TimeoutError, ValueError) as raised:
        fault = type(raised).__name__
    if fault:
        log.warning("budget alert not delivered", **names, fault=fault)
    else:
        log.info("budget alert", **names)
    return not fault
