"""Puts a model's targets in the order in which to try them, each with the reason for its place."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from shared.dialects.errors import Refusal
from workers.pipeline.call import Call
from workers.pipeline.fit.fields import unserved
from workers.pipeline.fit.media import would_lose
from workers.pipeline.fit.reasoning import forces_a_call
from workers.pipeline.fit.seals import SIGNED
from workers.pipeline.history.request import Part, Request
from workers.pipeline.spread import spread
from workers.pipeline.target import Room, Target

FEWEST_CALLS_TO_COME = 8  # For an agent, until its own length or its tenant's gaps say more.
USUAL_OUTPUT_TOKENS = 300
USUAL_GROWTH_TOKENS = 1000


class Candidate(NamedTuple):
    target: Target
    reason: str


def route(call: Call, targets: Sequence[Target], routing: str) -> list[Candidate]:
    if len(targets) == 1:
        return [Candidate(targets[0], "only-target")]
    known = call.snapshot.origin or call.trail
    last = known.target if known else None
    native = [target for target in targets if call.envelope.dialect.name in target.provider.dialects]
    # Where the last call went elsewhere, the reasoning is of a model that the user has left, and is left out.
    owns_reasoning = not last or any(target.id == last for target in native)
    if native and names_held_state(call, counts_reasoning=owns_reasoning):
        # State is not translated. After a compaction there is no trail, but the head is still warm where it was held.
        able = [target for target in native if not unserved(call.history.request, target.provider)] or native
        holder = min(able, key=lambda t: (t.id != last, t.id not in call.snapshot.heads))
        lanes = [target for target in targets if target.id == holder.id]
        lanes.sort(key=lambda target: target.lane in call.snapshot.cooling)
        return [Candidate(target, "provider-state") for target in lanes]
    ranked = list(targets)
    if routing == "least-cost":
        costs = {target: expected_cost(call, target) for target in targets}
        # Equal costs keep a conversation where it is: two credentials of one provider are two caches.
        ranked.sort(key=lambda target: (costs[target], target.id != last))
    elif routing == "spread":
        ranked = spread(targets, call.snapshot.rooms, call.tokens, call.conversation)
        ranked.sort(key=lambda target: not (target.id == last and _is_worth_staying(call, target)))
    fitting = [target for target in ranked if call.tokens <= (target.window or math.inf)]
    # Where none fits, the largest gets to say so in its own words.
    fitting = fitting or [max(ranked, key=lambda target: target.window or 0)]
    reason = routing if fitting[0] is ranked[0] else "context-window"
    able = sorted(fitting, key=lambda target: _falls_short(call.history.request, target))
    return _cooling_last(able, call.snapshot.cooling, reason if able[0] is fitting[0] else "ineligible")


def _falls_short(request: Request, target: Target) -> bool:
    """A model that would refuse a forced call, or get a note in place of an image, is the last resort."""
    lacks = target.provider.lacks
    return ("forced_tool_choice" in lacks and forces_a_call(request)) or would_lose(request, lacks)


def route_alone(
    targets: Sequence[Target],
    routing: str,
    *,
    tokens: int,
    lot: str,
    cooling: frozenset[str],
    rooms: Mapping[str, Room],
) -> list[Candidate]:
    """For a request that has no cache and no calls to follow."""
    if len(targets) == 1:
        return [Candidate(targets[0], "only-target")]
    ranked = list(targets)
    if routing == "least-cost":
        ranked.sort(key=lambda target: rates.input if (rates := target.rates(tokens)) else math.inf)
    elif routing == "spread":
        ranked = spread(targets, rooms, max(1, tokens), lot)
    return _cooling_last(ranked, cooling, routing)


def _cooling_last(ranked: Sequence[Target], cooling: frozenset[str], reason: str) -> list[Candidate]:
    first, *rest = sorted(ranked, key=lambda target: target.lane in cooling)
    leading = Candidate(first, reason if first is ranked[0] else "cooldown")
    return [leading, *(Candidate(target, "failover") for target in rest)]


def _is_worth_staying(call: Call, target: Target) -> bool:
    """A conversation leaves its target in a pool only once its cache has gone and the target is full."""
    room = call.snapshot.rooms.get(target.id)
    is_warm = call.trail and call.warmth(target, call.trail.toolset)
    return bool(is_warm) or not room or room.calls(call.tokens) >= 1


def none_fits(reasons: list[str]) -> Refusal:
    return Refusal(400, f"No target of this model can take the request. {'; '.join(reasons)}")


def expected_cost(call: Call, target: Target) -> float:
    """This call, and those likely to follow it on the same target. An unknown price comes last."""
    size = call.tokens
    provider = target.provider
    trail = call.trail
    if not (rates := target.rates(size)):
        return math.inf
    caches = provider.automatic_cache or bool(provider.markers)
    read, write = (rates.read, rates.write) if caches else (rates.input, rates.input)
    warmth = call.warmth(target, trail.toolset if trail and not call.history.tools else call.history.toolset)
    warm = float(min(size, call.history.size(call.history.head)) if target.id in call.snapshot.heads else 0)
    if warmth and call.now < warmth.used_at + warmth.ttl:
        warm = min(warmth.tokens, size)
    output = (trail.output if trail else USUAL_OUTPUT_TOKENS) * rates.output
    if call.is_one_off:
        return warm * read + (size - warm) * rates.input + output
    ahead = max(FEWEST_CALLS_TO_COME, call.forecast(target, has_long=False).calls_to_come())
    growth = min(size, USUAL_GROWTH_TOKENS)
    later = ahead * ((size + growth * (ahead - 1) / 2) * read + growth * write + output)
    return warm * read + (size - warm) * write + output + later


def names_held_state(call: Call, *, counts_reasoning: bool = True) -> bool:
    """Whether the request names a response, thread, container, file or reasoning that one provider holds."""
    request = call.history.request
    if call.history.is_partial or request.get("thread") or request.get("container"):
        return True
    parts = filter(None, [*request.turns, request.fields.get("tools")])
    return any(part.derive(_names_state, counts_reasoning) for part in parts)


def _names_state(part: Part, counts_reasoning: bool) -> bool:
    def names(value: Any) -> bool:
        if isinstance(value, list):
            return any(map(names, value))
        if not isinstance(value, dict):
            return False
        held = any(value.get(name) for name in ("file_id", "vector_store_ids", "container"))
        held = held or value.get("type") in ("item_reference", "compaction")
        if value.get("type") == "reasoning":  # What Kedge has carried through the client is held nowhere.
            sealed = str(value.get("encrypted_content") or value.get("id") or "")
            return counts_reasoning and bool(sealed) and not sealed.startswith(SIGNED)
        return held or any(names(value.get(name)) for name in ("content", "output", "source", "file"))

    return names(part.value)
