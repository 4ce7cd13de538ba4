"""Tenants' and keys' budgets. A call holds its worst-case price before it is sent, so racing calls cannot overspend."""

import math
import secrets
from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from shared.config.settings import Config
from shared.dialects.errors import Refusal
from shared.queue.protocol import Envelope
from shared.redis import keys
from shared.redis.store import Script, Store
from shared.server.budgets import NANO, Budget, tenant_budget
from shared.usage.record import Tokens
from workers.pipeline.target import Target

ACCOUNT_SECONDS = 70 * 86400  # An account outlasts its period, and the holds that were taken at its end.

# KEYS: the accounts. ARGV: the hold's size, its id and its seconds, and then each account's budget.
# A hold older than its seconds is a dead worker's. What its call cost is unknown, so all of it counts as spent.
# Gives 0 if the sum is now held in all; n if calls in flight leave the nth no room; -n if what was spent leaves none.
_HOLD = Script(f"""
local now, verdict = tonumber(redis.call('TIME')[1]), 0
for n, account in ipairs(KEYS) do
  local sums = redis.call('HMGET', account, 'spent', 'held')
  local room = ARGV[3 + n] - (sums[1] or 0) - ARGV[1]
  if room < tonumber(sums[2] or 0) then
    for _, value in ipairs(redis.call('HVALS', account)) do
      local size, ends = value:match('(%d+) (%d+)')
      if size and tonumber(ends) < now then room = room - size end
    end
    if room < 0 then return -n end
    verdict = n
  end
end
if verdict > 0 then return verdict end
for _, account in ipairs(KEYS) do
  redis.call('HSET', account, ARGV[2], ARGV[1] .. ' ' .. now + ARGV[3])
  redis.call('HINCRBY', account, 'held', ARGV[1])
  redis.call('EXPIRE', account, {ACCOUNT_SECONDS})
end
return 0
""")
# It takes a hold's `names`, and its `settlement`. With the mark it counts once however often it is sent, even if a
# failover has lost the hold. A full Redis allows a script that begins by deleting.
SETTLING = f"""
local function settle(names, hold, release, charge)
  local accounts = {{unpack(names, 2)}}
  for _, account in ipairs(accounts) do
    if redis.call('HDEL', account, hold) == 1 then redis.call('HINCRBY', account, 'held', release) end
  end
  if not redis.call('SET', names[1], 1, 'NX', 'EX', 900) or charge == '0' then return end
  for _, account in ipairs(accounts) do
    redis.call('HINCRBY', account, 'spent', charge)
    redis.call('EXPIRE', account, {ACCOUNT_SECONDS}, 'NX')
  end
end
"""
_SETTLE = f"{SETTLING} settle(KEYS, unpack(ARGV))"
# KEYS as for settling, and ARGV as for holding. It takes a lost hold again, since its request is on its way.
_RESTORE = f"""
if redis.call('EXISTS', KEYS[1]) == 1 then return end
for _, account in ipairs({{unpack(KEYS, 2)}}) do
  if redis.call('HSETNX', account, ARGV[2], ARGV[1] .. ' ' .. redis.call('TIME')[1] + ARGV[3]) == 1 then
    redis.call('HINCRBY', account, 'held', ARGV[1])
    redis.call('EXPIRE', account, {ACCOUNT_SECONDS}, 'NX')
  end
end
"""


class Hold(NamedTuple):
    """A batch stores these, as arrays whose length is a stored format."""

    account_names: str  # With spaces between them.
    nanodollars: int
    id: str

    @property
    def accounts(self) -> list[str]:
        return self.account_names.split()

    @property
    def names(self) -> list[str]:
        """Its mark, and its accounts."""
        return [keys.settled(self.id), *self.accounts]

    def settlement(self, cost_usd: float) -> tuple[str, int, int]:
        return self.id, -self.nanodollars, round(cost_usd * NANO)


class Budgets:
    def __init__(self, config: Config, store: Store, clock: Callable[[], float]) -> None:
        self._config = config
        self._store = store
        self._clock = clock

    def of(self, envelope: Envelope) -> list[Budget]:
        if self._config.tenant(envelope.tenant).budget_usd is None and envelope.key_budget_usd is None:
            return []
        now = datetime.fromtimestamp(self._clock(), self._config.usage.timezone)
        budgets = [tenant_budget(self._config, envelope.tenant, now)]
        if (usd := envelope.key_budget_usd) is not None:
            budgets.append(Budget(envelope.tenant, envelope.key, usd, envelope.key_budget_period, now))
        return [budget for budget in budgets if budget]

    async def hold(self, envelope: Envelope, target: Target, worst: Tokens, *, seconds: float = 0) -> Hold | None:
        """None for a caller with no budget. Raises `Refusal` if the call does not fit in each that it has.

        `seconds` is how long the result may take, if that is longer than a call may. Such a hold outlasts a failover.
        """
        if not (budgets := self.of(envelope)):
            return None
        if (cost := target.cost(worst)) is None:
            reason = f"The {budgets[0].owner} has a budget"
            raise Refusal(403, f"{reason}, so {target.name} needs a price in Kedge's config.")
        accounts = " ".join(budget.account for budget in budgets)
        hold = Hold(accounts, math.ceil(cost * NANO), secrets.token_hex(8))
        verdict = await self._take(hold, budgets, math.ceil(max(seconds, self._config.limits.reply_seconds)))
        if not verdict:
            if seconds:
                self._keep(hold, math.ceil(seconds))
            return hold
        budget = budgets[abs(verdict) - 1]
        reason = f"This call could cost ${cost:.4f}, and {budget.owner}'s ${budget.usd:g} a {budget.period}"
        if verdict > 0:
            raise Refusal(429, f"{reason} is held by calls in flight. Try again when they end.", retry_after=5)
        self._store.tell("HSET", budget.account, budget.refused_mark, 1)
        self._store.tell("EXPIRE", budget.account, ACCOUNT_SECONDS)
        message = f"{reason} has less left. Lower the output limit, or come back at {budget.end.isoformat()}."
        refusal = Refusal(429, message, retry_after=budget.end.timestamp() - self._clock(), code="insufficient_quota")
        refusal.headers["x-should-retry"] = "false"
        raise refusal

    def settle(self, hold: Hold | None, cost_usd: float) -> None:
        if hold:
            self._store.journal.send("EVAL", _SETTLE, len(hold.names), *hold.names, *hold.settlement(cost_usd))

    def _keep(self, hold: Hold, seconds: int) -> None:
        self._store.journal.keep("EVAL", _RESTORE, len(hold.names), *hold.names, hold.nanodollars, hold.id, seconds)

    async def _take(self, hold: Hold, budgets: list[Budget], seconds: int) -> int:
        sizes = [round(budget.usd * NANO) for budget in budgets]
        try:
            return int(await self._store.run(_HOLD, hold.accounts, hold.nanodollars, hold.id, seconds, *sizes))
        except BaseException:
            self.settle(hold, 0)  # Redis may have run the script, though the call has gone or had no answer.
            raise
