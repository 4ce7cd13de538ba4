"""Names and prices the cause of a cache miss, from digests alone."""

from shared.usage.record import Cause, Miss, Tokens
from workers.pipeline.cache import trail
from workers.pipeline.cache.trail import Trail
from workers.pipeline.call import Call
from workers.pipeline.planning.plan import Plan

ROUNDING_TOKENS = 128
INTERVAL_TOKENS = 2048  # An automatic cache may store only whole intervals, of up to this size.
CLIENTS_CHANGES = ("tools-changed", "system-changed", "history-edited", "setting-changed")


def explain(call: Call, plan: Plan, tokens: Tokens) -> Miss | None:
    """None if the call read what the one before it left cached."""
    provider = plan.target.provider
    last = call.trail
    if tokens.prompt < provider.min_prefix_tokens and not tokens.cache_read and not tokens.cache_write:
        return Miss("below-minimum", f"{tokens.prompt} tokens, of {provider.min_prefix_tokens} needed", 0, 0)
    if not last:
        return None if call.history.is_partial else Miss("first-call", "", 0, 0)
    cause, detail = _cause(call, plan, last)
    left = last.warmth.get(last.target)
    cached = left.tokens if left else 0
    if cause in CLIENTS_CHANGES:  # Kedge soon stops writing what a client keeps changing, but that still has a price.
        cached = max(cached, last.prompt)
    lost = min(cached, tokens.prompt) - tokens.cache_read
    if lost <= (ROUNDING_TOKENS if tokens.cache_read else 0):
        return None
    if cause == "provider-missed" and provider.automatic_cache and tokens.cache_read and lost < INTERVAL_TOKENS:
        return None
    return Miss(cause, detail, lost, _cost(plan, tokens, lost, is_change=cause in CLIENTS_CHANGES))


def _cost(plan: Plan, tokens: Tokens, lost: int, *, is_change: bool) -> float | None:
    if not (rates := plan.target.rates(tokens.prompt)):
        return None
    # The lost tokens come first after the read, so they are the first to be written.
    written = min(lost, tokens.cache_write)
    again = Tokens(lost - written, 0, written, min(written, tokens.cache_write_long))
    cost = rates.cost(again) - lost * rates.read
    if is_change and plan.target.provider.markers:  # A steady prompt would have had its new end written.
        cost -= (tokens.input - again.input) * (rates.write - rates.input)
    return max(0, cost)


def _cause(call: Call, plan: Plan, last: Trail) -> tuple[Cause, str]:
    before = last.prints
    now = plan.prints
    left = last.warmth.get(last.target)
    waited = call.now - (left.used_at if left else last.at)
    ttl = left.ttl if left else plan.target.provider.cache_ttl_seconds
    settings = [name for name in now.settings | before.settings if now.settings.get(name) != before.settings.get(name)]
    if plan.target.id != last.target:
        return ("setting-changed", "model") if "model" in settings else ("rerouted", f"to {plan.target.name}")
    if waited > ttl:
        return "expired", f"after {_duration(waited)}, with a lifetime of {_duration(ttl)}"
    if now.tools != before.tools:
        return "tools-changed", _tool_changes(dict(before.tools), dict(now.tools))
    if now.system != before.system:
        return "system-changed", f"block {_system_index(plan, trail.common(before.system, now.system))}"
    if not call.extends or not now.turns.startswith(before.turns):  # Dropped thinking leaves the chain whole.
        return "history-edited", f"message {trail.common(before.turns, now.turns)}"
    if settings:
        return "setting-changed", ", ".join(settings)
    return "provider-missed", f"unchanged for {_duration(waited)}"


def _system_index(plan: Plan, position: int) -> int:
    """The block's index as the client sent it, counting an attribution line."""
    first = plan.source.blocks[0].index if plan.source.head else 0
    return position + (first or 0)


def _tool_changes(before: dict[str, bytes], now: dict[str, bytes]) -> str:
    changes = [_tool_change(name, before, now) for name in before | now if before.get(name) != now.get(name)]
    more = f" and {len(changes) - 5} more" if len(changes) > 5 else ""
    return ", ".join(changes[:5]) + more or "their order"


def _tool_change(name: str, before: dict[str, bytes], now: dict[str, bytes]) -> str:
    if name not in before:
        return f"{name} added"
    return f"{name} changed" if name in now else f"{name} removed"


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.3g} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"
