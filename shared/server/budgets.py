"""What a budget is, and how much of it has gone. Workers take from it, in `workers.spending.budgets`."""

import asyncio
import re
import time
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from shared.config.settings import Config
from shared.config.tenants import ClientKey
from shared.redis import keys
from shared.redis.link import hash_of
from shared.server.role import Process

NANO = 10**9  # Sums are kept in whole nanodollars.
_HOLD = re.compile(rb"(\d+) (\d+)")  # Its size, and when its call must have ended.


@dataclass(frozen=True)
class Budget:
    tenant: str
    key: str  # The id of a client key, or "" for the whole tenant.
    usd: float
    period: str
    now: datetime  # In the time zone whose midnights begin the periods.

    @property
    def owner(self) -> str:
        return f"key {self.key}" if self.key else f"tenant {self.tenant}"

    @property
    def start(self) -> datetime:
        midnight = self.now.replace(hour=0, minute=0, second=0, microsecond=0)
        return midnight if self.period == "day" else midnight.replace(day=1)

    @property
    def end(self) -> datetime:
        if self.period == "day":
            return self.start + timedelta(days=1)
        return (self.start + timedelta(days=32)).replace(day=1)

    @property
    def account(self) -> str:
        """The hash of this period: `spent`, `held`, a field for each hold, and marks whose values have no space."""
        name = f"{self.period}:{self.start:%F}"
        return keys.BUDGET(self.tenant, f"{self.key}:{name}" if self.key else name)

    @property
    def refused_mark(self) -> str:
        return f"refused:{self.usd}"  # A budget that is raised begins anew.


@dataclass(frozen=True)
class Balance:
    budget: Budget
    key_name: str | None
    spent_usd: float
    held_usd: float  # The worst cases of calls in flight.
    marks: frozenset[str]

    def describe(self) -> dict[str, Any]:
        budget = self.budget
        return {
            "tenant": budget.tenant,
            "key": budget.key or None,
            "key_name": self.key_name,
            "budget_usd": budget.usd,
            "period": budget.period,
            "spent_usd": self.spent_usd,
            "held_usd": self.held_usd,
            "left_usd": max(0, round(budget.usd - self.spent_usd, 9)),
            "resets_at": budget.end.isoformat(),
        }


def tenant_budget(config: Config, name: str, now: datetime) -> Budget | None:
    tenant = config.tenant(name)
    return None if tenant.budget_usd is None else Budget(name, "", tenant.budget_usd, tenant.budget_period, now)


async def balances(process: Process) -> list[Balance]:
    """Of every tenant that has a budget, and then of every key in use that has one."""
    config = process.config
    now = datetime.now(config.usage.timezone)
    budgets = [tenant_budget(config, name, now) for name in config.tenants]
    budgets += [_key_budget(key, now) for key in process.keys.all() if not key.has_ended]
    return await asyncio.gather(*(_balance(process, budget) for budget in budgets if budget))


def _key_budget(key: ClientKey, now: datetime) -> Budget | None:
    return None if key.budget_usd is None else Budget(key.tenant, key.id, key.budget_usd, key.budget_period, now)


async def _balance(process: Process, budget: Budget) -> Balance:
    key = process.keys.by_id(budget.key)
    fields = hash_of(await process.store.ask("HGETALL", budget.account))
    holds = filter(None, map(_HOLD.fullmatch, fields.values()))
    abandoned = sum(int(hold[1]) for hold in holds if int(hold[2]) < time.time())  # A dead worker's count as spent.
    spent = int(fields.get("spent", 0)) + abandoned
    held = int(fields.get("held", 0)) - abandoned
    return Balance(budget, key.name if key else None, spent / NANO, held / NANO, frozenset(fields))
