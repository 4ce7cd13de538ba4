"""Names and prices the cause of a cache miss, from digests alone."""

from itertools import zip_longest

from shared.usage.record import Cause, Miss, Tokens
from workers.pipeline.cache import trail
from workers.pipeline.cache.trail import Trail
from workers.pipeline.call import Call
from workers.pipeline.planning.plan import Plan

ROUNDING_TOKENS = 128
INTERVAL_TOKENS = 2048  # An automatic cache may store only whole intervals, of up to this size.


def explain(call: Call, plan: Plan, tokens: Tokens) -> Miss | None:
    """None if the call read what the one before it left cached."""
    provider = plan.target.provider
    last = call.trail
    if tokens.prompt < provider.min_prefix_tokens and not tokens.cache_read and not tokens.cache_write:
        return Miss("below-minimum", f"{tokens.prompt} tokens, of {provider.min_prefix_tokens} needed", 0, 0)
    if not last:
        return None if call.history.is_partial else Miss("first-call", "", 0, 0)
    left = last.warmth.get(last.target)
    lost = min(left.tokens if left else 0, tokens.prompt) - tokens.cache_read
    if lost <= (ROUNDING_TOKENS if tokens.cache_read else 0):
        return None
    cause, detail = _cause(call, plan, last)
    if cause == "provider-missed" and provider.automatic_cache and tokens.cache_read and lost < INTERVAL_TOKENS:
        return None
    cost = None
    if rates := plan.target.rates(tokens.prompt):
        # The lost tokens come first after the read, so they are the first to be written.
        written = min(lost, tokens.cache_write)
        again = Tokens(lost - written, 0, written, min(written, tokens.cache_write_long))
        cost = rates.cost(again) - lost * rates.read
    return Miss(cause, detail, lost, cost)


def _cause(call: Call, plan: Plan, last: Trail) -> tuple[Cause, str]:
    before = last.prints
    now = plan.prints
    left = last.warmth[last.target]
    settings = [name for name in now.settings | before.settings if now.settings.get(name) != before.settings.get(name)]
    if plan.target.id != last.target:
        return ("setting-changed", "model") if "model" in settings else ("rerouted", f"to {plan.target.name}")
    if call.now > left.used_at + left.ttl:
        return "expired", f"after {_duration(call.now - left.used_at)}, with a lifetime of {_duration(left.ttl)}"
    if now.tools != before.tools:
        return "tools-changed", _tool_changes(dict(before.tools), dict(now.tools))
    if now.system != before.system:
        return "system-changed", f"block {_system_index(plan, _first_difference(before.system, now.system))}"
    if not call.extends or not now.turns.startswith(before.turns):  # Dropped thinking leaves the chain whole.
        return "history-edited", f"message {_first_difference(before.turns, now.turns)}"
    if settings:
        return "setting-changed", ", ".join(settings)
    return "provider-missed", f"unchanged for {_duration(call.now - left.used_at)}"


def _system_index(plan: Plan, position: int) -> int:
    """The block's index as the client sent it, counting an attribution line."""
    first = plan.source.blocks[0].index if plan.source.head else 0
    return position + (first or 0)


def _first_difference(before: bytes, now: bytes) -> int:
    pairs = zip_longest(trail.split(before), trail.split(now))
    return next((index for index, (a, b) in enumerate(pairs) if a != b), 0)


def _tool_changes(before: dict[str, bytes], now: dict[str, bytes]) -> str:
    changes = [
        f"{name} {'added' if name not in before else 'removed' if name not in now else 'changed'}"
        for name in before | now
        if before.get(name) != now.get(name)
    ]
    more = f" and {len(changes) - 5} more" if len(changes) > 5 else ""
    return ", ".join(changes[:5]) + more or "their order"


def _duration(seconds: float) -> str:
    return (
        f"{seconds:.3g} s"
        if seconds < 120
        else f"{seconds / 60:.0f} min"
        if seconds < 7200
        else f"{seconds / 3600:.1f} h"
    )
