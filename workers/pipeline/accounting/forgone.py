"""What `cache.keep_warm` would have saved on a call, where it is off.

Nobody reports the end of a conversation, so each call is charged all the pings that would follow it, and the next
call gets back those that its coming made needless. Only the sum over a conversation means anything.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from shared.usage.record import Miss, Tokens
from workers.pipeline.accounting.outcome import Outcome
from workers.pipeline.cache.breakpoints import client_markers
from workers.pipeline.cache.gaps import Waits
from workers.pipeline.cache.lifetimes import RENEW_AT, CostForecast
from workers.pipeline.cache.trail import Ending
from workers.pipeline.planning.ping import may_ping
from workers.pipeline.planning.plan import Plan
from workers.pipeline.target import Rates


class _Policy(NamedTuple):
    """What Kedge would do with pings on."""

    is_long: bool
    ttl: float
    pings: Mapping[Ending, int]  # The most in one wait.


def keep_warm_saving(outcome: Outcome, miss: Miss | None) -> float:
    call = outcome.call
    plan = outcome.plan
    tokens = outcome.tokens
    rates = plan.target.rates(tokens.prompt)
    if call.snapshot.keeps_warm or not rates or not may_ping(plan):
        return 0
    policy = _policy_for(plan)
    cached = tokens.cache_read + tokens.cache_write
    read = tokens.cache_read
    pinged = cached * policy.pings[outcome.ending]
    if call.trail and (left := call.trail.warmth.get(plan.target.id)):
        most = policy.pings[call.trail.ending]
        period = policy.ttl * RENEW_AT
        pause = call.now - left.used_at
        pinged -= left.tokens * max(0, most - int(pause / period))
        if pause > most * period + policy.ttl:
            read = read if miss else 0  # The long lifetime bridged a pause that pings would have given up on.
        elif miss and miss.cause == "expired" and call.extends:
            read += miss.tokens
    written = max(0, cached - read)
    renewed = Tokens(tokens.prompt - read - written, read, written, written if policy.is_long else 0, tokens.output)
    return rates.cost(tokens) - rates.cost(renewed) - pinged * rates.read


def _policy_for(plan: Plan) -> _Policy:
    forecast = plan.forecast
    client_is_long = plan.long and any(map(any, client_markers(plan.unmarked).values()))
    return _policy(tuple(forecast.gaps.items()), forecast.rates, forecast.short, forecast.long, client_is_long)


@lru_cache(maxsize=64)  # A tenant's calls share their gaps until those are read again.
def _policy(
    gaps: tuple[tuple[Ending, Waits], ...], rates: Rates, short: float, long: float | None, client_is_long: bool
) -> _Policy:
    forecast = CostForecast(dict(gaps), rates, short, long, calls=1, keeps_warm=True)
    is_long = client_is_long or forecast.pays_to_write_long()
    ttl = (is_long and long) or short
    return _Policy(is_long, ttl, {ending: forecast.pings(ending, ttl) for ending, _ in gaps})
