"""What Redis knows of a conversation: loaded before a call, and saved before its reply ends."""

import asyncio
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from shared.config.settings import Config
from shared.dialects import RESPONSES
from shared.queue.protocol import Envelope
from shared.redis.fullness import Fullness
from shared.redis.store import Store
from workers.pipeline.accounting.next_trail import cached_tokens, next_trail
from workers.pipeline.accounting.outcome import Outcome
from workers.pipeline.cache.breakpoints import ESTIMATE_SLACK
from workers.pipeline.cache.sightings import Sightings
from workers.pipeline.cache.stability import foresee, is_settled
from workers.pipeline.cache.trail import Trail
from workers.pipeline.call import Snapshot
from workers.pipeline.fit.lesson import Lesson
from workers.pipeline.history.chain import History
from workers.pipeline.target import Target
from workers.state.cooldowns import Cooldowns
from workers.state.first_sent import FirstSent
from workers.state.gap_log import GapLog
from workers.state.headroom import Headroom
from workers.state.lessons import Lessons
from workers.state.prefixes import Prefixes
from workers.state.saved_context import SavedContext
from workers.state.sighting_log import SightingLog
from workers.state.trails import Trails

RESTORE_HEADER = "x-kedge-restore-tools"
LONG_TURNS = 16  # A history this long has most likely settled, so its trail is read before any prefix is looked for.


class Found(NamedTuple):
    trail: Trail | None
    sightings: Sightings
    heads: frozenset[str]
    cooling: frozenset[str]
    lessons: dict[str, Lesson]


class Conversations:
    def __init__(self, config: Config, store: Store, clock: Callable[[], float]) -> None:
        self.trails = Trails(store, config.cache.ledger_seconds)
        self.fullness = Fullness(store)
        self.saved_context = SavedContext(store, config.cache.ledger_seconds)
        self.first_sent = FirstSent(store, config.cache)
        self.gaps = GapLog(store, clock, fresh_seconds=config.shortest_ttl / 10)
        self.prefixes = Prefixes(store, clock)
        self.cooldowns = Cooldowns(store)
        self.lessons = Lessons(store, config.cache.ledger_seconds)
        self.headroom = Headroom(store)
        self._sightings = SightingLog(store, clock)
        self._keeps_warm = config.cache.keep_warm
        self._clock = clock

    async def look_up(self, envelope: Envelope, history: History, targets: Sequence[Target]) -> Found:
        """The reads that every call needs. They run beside the ledger's, and share a round trip."""
        tenant = envelope.tenant
        lessons = self.lessons.of(tenant, history, targets)
        cooling = self.cooldowns.among(tenant, targets)
        if not history.answered and _is_too_short(history, targets):  # Such a question has no past to look up.
            return Found(None, Sightings(), frozenset(), await cooling, await lessons)
        heads = self.prefixes.warm_heads(tenant, history, targets)
        trail, sightings = await self._past(envelope, history, targets)
        return Found(trail, sightings, await heads, await cooling, await lessons)

    async def load(self, found: Found, envelope: Envelope, history: History, targets: Sequence[Target]) -> Snapshot:
        """This seldom waits, so what it writes goes to Redis with the attempt's record."""
        tenant = envelope.tenant
        trail = found.trail
        if trail and _moves_on(envelope):
            self.gaps.end(tenant, trail, is_retry=trail.end == history.end(len(history.blocks)))
        gaps = await self.gaps.of(tenant)
        is_late = trail is not None and self._clock() - trail.at > max(map(_longest_life, targets))
        outlook = foresee(history, trail, found.sightings, is_late=is_late)
        snapshot = Snapshot(
            trail=trail,
            gaps=gaps,
            heads=found.heads,
            cooling=found.cooling,
            keeps_warm=self._keeps_warm,
            outlook=outlook,
            lessons=found.lessons,
        )
        return await self._with_rare_state(snapshot, envelope, history, targets)

    def save(self, outcome: Outcome) -> Trail:
        """Store what the client's next call depends on, which may come the moment that this one ends."""
        call = outcome.call
        plan = outcome.plan
        tenant = call.envelope.tenant
        trail = next_trail(outcome)
        self.trails.save(tenant, call.envelope.request_id, call.history, trail, call.trail)
        self.gaps.begin(tenant, trail)
        self._sightings.leave(tenant, call.snapshot.outlook, trail, call.trail, plan.target.provider.cache_ttl_seconds)
        self.saved_context.keep_tools(call, plan.target, only_renews=self.fullness.is_tight_for(tenant))
        if cached_tokens(outcome):
            self.prefixes.head_is_warm(tenant, plan, outcome.began)
        if outcome.kept:
            self.saved_context.keep_reasoning(call, plan.target, outcome.kept.identity, outcome.kept.reasoning)
        is_stored = plan.request.dialect is RESPONSES and plan.request.get("store") is not False
        if outcome.reader.id and (is_stored or plan.request.get("thread")):
            self.saved_context.keep_origin(call, plan.target, outcome.reader.id)
        return trail

    async def _past(
        self, envelope: Envelope, history: History, targets: Sequence[Target]
    ) -> tuple[Trail | None, Sightings]:
        finding = self.trails.find(envelope.tenant, history, moves_on=_moves_on(envelope))
        if len(history.turns) < LONG_TURNS:
            return await asyncio.gather(finding, self._sight(envelope, history, targets))
        trail = await finding
        if trail and is_settled(history, trail):
            return trail, Sightings()
        return trail, await self._sight(envelope, history, targets)

    async def _sight(self, envelope: Envelope, history: History, targets: Sequence[Target]) -> Sightings:
        marking = [target.provider for target in targets if target.provider.markers]
        if envelope.action or history.is_partial or not marking:
            return Sightings()
        smallest = min(provider.min_prefix_tokens for provider in marking) / ESTIMATE_SLACK
        return await self._sightings.sight(envelope.tenant, history, smallest, marking[0].cache_ttl_seconds)

    async def _with_rare_state(
        self, snapshot: Snapshot, envelope: Envelope, history: History, targets: Sequence[Target]
    ) -> Snapshot:
        """What only some kinds of call need, and the rest should not wait for."""
        tenant = envelope.tenant
        trail = snapshot.trail
        if targets[0].is_pooled:
            snapshot = replace(snapshot, rooms=await self.headroom.of(targets))
        if history.is_partial:
            return replace(snapshot, origin=await self.saved_context.origin(tenant, history))
        if envelope.action == "compact" or history.shape == "with-tools":
            return snapshot
        has_dropped_tools = trail and trail.toolset and trail.is_extended_by(history)
        if trail and has_dropped_tools and envelope.headers.get(RESTORE_HEADER) != "off":
            return replace(snapshot, tools=await self.saved_context.tools(tenant, trail.toolset, targets))
        return snapshot


def _moves_on(envelope: Envelope) -> bool:
    """A call that only counts tokens leaves the conversation waiting."""
    return envelope.action != "count_tokens"


def _is_too_short(history: History, targets: Sequence[Target]) -> bool:
    """For any of their caches."""
    return all(history.tokens * ESTIMATE_SLACK < target.provider.min_prefix_tokens for target in targets)


def _longest_life(target: Target) -> float:
    return target.provider.long_cache_ttl_seconds or target.provider.cache_ttl_seconds
