"""Tenants' budgets. A call holds its worst-case price before it is sent, so racing calls cannot overspend."""

import asyncio
import math
import secrets
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

from shared.config.settings import Config
from shared.dialects import OUTPUT_LIMIT_FIELDS
from shared.dialects.errors import Refusal
from shared.redis import keys
from shared.redis.store import Script, Store
from workers.pipeline.planning.plan import Plan

NANO = 10**9  # Sums are kept in whole nanodollars.
TOKENS_PER_ESTIMATED = 2  # The estimate is a token for four bytes; dense text has one for two.
ASSUMED_OUTPUT_TOKENS = 8192  # Where a request sets no limit.

# The hash has the sums `spent` and `held`, and a field for each hold: its size, and when its call must have ended.
# A hold older than that is a dead worker's. What its call cost is unknown, so all of it counts as spent.
# Gives 0 if the sum is now held; 1 if calls in flight leave no room; 2 if what was spent leaves none.
_HOLD = Script("""
local sums, now = redis.call('HMGET', KEYS[1], 'spent', 'held'), tonumber(redis.call('TIME')[1])
local room = ARGV[2] - (sums[1] or 0) - ARGV[1]
if room < tonumber(sums[2] or 0) then
  for _, value in ipairs(redis.call('HVALS', KEYS[1])) do
    local size, ends = value:match('(%d+) (%d+)')
    if size and tonumber(ends) < now then room = room - size end
  end
  return room < 0 and 2 or 1
end
redis.call('HSET', KEYS[1], ARGV[3], ARGV[1] .. ' ' .. now + ARGV[4])
redis.call('HINCRBY', KEYS[1], 'held', ARGV[1])
redis.call('EXPIRE', KEYS[1], 70 * 86400)
return 0
""")
# It counts once however often it is sent. A full Redis allows a script that begins by deleting.
_SETTLE = """
if redis.call('HDEL', KEYS[1], ARGV[1]) == 0 then return end
redis.call('HINCRBY', KEYS[1], 'held', ARGV[2])
redis.call('HINCRBY', KEYS[1], 'spent', ARGV[3])
"""


class Hold(NamedTuple):
    key: str
    nanodollars: int
    id: str


class Budgets:
    def __init__(self, config: Config, store: Store, clock: Callable[[], float]) -> None:
        self._config = config
        self._store = store
        self._clock = clock

    async def hold(self, name: str, plan: Plan, output_tokens: int | None = None, *, seconds: float = 0) -> Hold | None:
        """None for a tenant with no budget. Raises `Refusal` if the call does not fit in it.

        `seconds` is how long the result may take, if that is longer than a call may.
        """
        tenant = self._config.tenant(name)
        if tenant.budget_usd is None:
            return None
        if (worst := _worst_case(plan, output_tokens)) is None:
            raise Refusal(403, f"Tenant {name} has a budget, so {plan.target.name} needs a price in Kedge's config.")
        now = datetime.fromtimestamp(self._clock(), self._config.usage.timezone)
        start = now.replace(hour=0, minute=0, second=0, microsecond=0)
        end = start + timedelta(days=1)
        if tenant.budget_period == "month":
            start = start.replace(day=1)
            end = (start + timedelta(days=32)).replace(day=1)
        key = keys.BUDGET(name, f"{tenant.budget_period}:{start:%F}")
        hold = Hold(key, math.ceil(worst * NANO), secrets.token_hex(8))
        verdict = await self._take(hold, tenant.budget_usd, math.ceil(max(seconds, self._config.limits.reply_seconds)))
        if not verdict:
            return hold
        reason = (
            f"This call could cost ${worst:.4f}, and tenant {name}'s ${tenant.budget_usd:g} a {tenant.budget_period}"
        )
        if verdict == 1:
            raise Refusal(429, f"{reason} is held by calls in flight. Try again when they end.", retry_after=5)
        message = f"{reason} has less left. Lower the output limit, or come back at {end.isoformat()}."
        refusal = Refusal(429, message, retry_after=end.timestamp() - now.timestamp(), code="insufficient_quota")
        refusal.headers["x-should-retry"] = "false"
        raise refusal

    def settle(self, hold: Hold | None, cost_usd: float) -> None:
        if hold:
            settling = self._store.ask("EVAL", _SETTLE, 1, hold.key, hold.id, -hold.nanodollars, round(cost_usd * NANO))
            settling.add_done_callback(partial(self._settle_again, hold, cost_usd))

    def _settle_again(self, hold: Hold, cost_usd: float, settling: asyncio.Future[Any]) -> None:
        if settling.exception():
            asyncio.get_running_loop().call_later(1, self.settle, hold, cost_usd)

    async def _take(self, hold: Hold, budget_usd: float, seconds: int) -> int:
        try:
            return int(
                await self._store.run(_HOLD, [hold.key], hold.nanodollars, round(budget_usd * NANO), hold.id, seconds)
            )
        except BaseException:
            self.settle(hold, 0)  # Redis may have run the script, though the call has gone or had no answer.
            raise


def _worst_case(plan: Plan, output_tokens: int | None) -> float | None:
    prompt = plan.unmarked.tokens * TOKENS_PER_ESTIMATED
    request = plan.request
    if not (rates := plan.target.rates(prompt)):
        return None
    if output_tokens is None:
        limits = map(request.get, OUTPUT_LIMIT_FIELDS)
        choices = request.get("n") if type(request.get("n")) is int else 1
        output_tokens = min(10**9, max(1, choices) * max(0, next(filter(None, limits), ASSUMED_OUTPUT_TOKENS)))
    return prompt * max(rates.input, rates.write_long if plan.long else rates.write) + output_tokens * rates.output
