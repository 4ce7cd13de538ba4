"""The first half of a call: parse it, load its state, anchor it and route it."""

import asyncio
from dataclasses import replace
from typing import NamedTuple

from cachetools import LRUCache
from prometheus_client import Counter

from shared.dialects import Refusal
from shared.queue.protocol import Envelope
from workers.pipeline.cache.breakpoints import ESTIMATE_SLACK
from workers.pipeline.call import Call
from workers.pipeline.edits import anchor
from workers.pipeline.edits.anchor import LEVELS, Anchored, Level, Policy
from workers.pipeline.history import parse
from workers.pipeline.history.chain import History, check
from workers.pipeline.history.parse import Parsed
from workers.pipeline.planning.plan import Plan, PlanOptions, plan
from workers.pipeline.route import Candidate, route
from workers.pipeline.target import Target
from workers.pipeline.translate import keeps_state
from workers.services import Services
from workers.state import cooldowns

COMPRESSION_HEADER = "x-kedge-compression"
RESTORE_HEADER = "x-kedge-restore-tools"
FAILURES = Counter("kedge_compressor_failures", "Tool results sent unedited because the compressor raised.")


class _Read(NamedTuple):
    parsed: Parsed
    history: History
    size: int


class Preparer:
    def __init__(self, services: Services, default_level: Level) -> None:
        self._services = services
        self._level = services.config.compression.level or default_level
        room = services.config.cache.history_memory_mb * 2**20
        self._recent: LRUCache[tuple[str, str, bytes], _Read] = LRUCache(room, getsizeof=lambda read: read.size)

    def read(self, envelope: Envelope, body: bytes) -> History:
        """Raises `Refusal` for a request that is not sound."""
        names = ((envelope.tenant, envelope.dialect, handle) for handle in parse.handles(body, len(body)))
        earlier = next(filter(None, map(self._recent.get, names)), None)
        parsed = parse.parse(envelope.dialect, body, earlier.parsed if earlier else None)
        check(parsed.request)
        history = History(parsed.request, earlier.history if earlier else None)
        worth_keeping = parsed.ends and len(body) < self._recent.maxsize / 3
        if worth_keeping and (handle := next(parse.handles(body, parsed.ends[-1][0]), None)):
            self._recent[envelope.tenant, envelope.dialect, handle] = _Read(parsed, history, len(body))
        return history

    async def prepare(
        self, envelope: Envelope, history: History, *, in_batch: bool = False
    ) -> tuple[Call, list[Candidate]]:
        """The call, its edits safely in the ledger, and its targets in order. Counting tokens writes nothing."""
        services = self._services
        tenant = envelope.tenant
        writes = envelope.action != "count_tokens"
        targets = services.catalog.targets(envelope, history.request, in_batch=in_batch)
        anchoring = self._anchor(tenant, history, self._policy(envelope), writes=writes)
        too_short = all(history.tokens * ESTIMATE_SLACK < target.provider.min_prefix_tokens for target in targets)
        if too_short and not history.answered:  # An opening question that no cache would keep has no past to look up.
            trail = None
            heads = frozenset[str]()
            anchored = await anchoring
            cooling = await cooldowns.cooling(services.store, targets)
        else:
            trail, heads, cooling, anchored = await asyncio.gather(
                services.trails.find(tenant, history, moves_on=writes),
                services.prefixes.warm_heads(tenant, history, targets),
                cooldowns.cooling(services.store, targets),
                anchoring,
            )
        if trail and writes:
            services.gaps.end(tenant, trail)
        call = Call(
            envelope=envelope,
            now=services.clock(),
            history=history,
            anchored=anchored.request,
            saved=anchored.saved,
            is_known=all(index >= history.answered for index in anchored.new),
            trail=trail,
            gaps=await services.gaps.of(tenant),
            heads=heads,
        )
        call = await self._with_rare_state(call, targets)
        return call, route(call, targets, services.catalog.routing(history.request.get("model")), cooling)

    async def plan(self, call: Call, target: Target, choices: PlanOptions | None = None) -> Plan:
        """Raises `Ineligible` if the target cannot express the request."""
        choices = choices or PlanOptions()
        if call.trail and call.trail.drops_thinking:
            choices = replace(choices, drop_thinking=True)
        if keeps_state(call.envelope.dialect, target.provider):
            choices = replace(choices, kept=await self._services.saved_context.reasoning(call, target))
        return plan(call, target, choices)

    async def _anchor(self, tenant: str, history: History, policy: Policy, *, writes: bool) -> Anchored:
        """Where another worker wrote an entry first, start again from that."""
        ledger = self._services.ledger
        while True:
            known = await ledger.read(tenant, history, to_write=writes)
            if history.results:
                self._services.store.flush()  # Redis can look up the rest of the call's state meanwhile.
            anchored = anchor.anchor(history, known, policy)
            FAILURES.inc(anchored.failures)
            if not anchored.new or not writes or await ledger.write(tenant, history, anchored.new):
                return anchored

    def _policy(self, envelope: Envelope) -> Policy:
        settings = self._services.config.compression
        asked = envelope.headers.get(COMPRESSION_HEADER, LEVELS[-1])
        for level in LEVELS:
            if level == asked.lower():
                # A request can only lower the level.
                return Policy(min(self._level, level, key=LEVELS.index), settings.skip_tools, settings.read_tools)
        raise Refusal(400, f"{COMPRESSION_HEADER} must be one of {', '.join(LEVELS)}.")

    async def _with_rare_state(self, call: Call, targets: tuple[Target, ...]) -> Call:
        """What only some kinds of call need, and the rest should not wait for."""
        services = self._services
        tenant = call.envelope.tenant
        history = call.history
        provider = targets[0].provider
        if history.is_partial:
            return replace(call, origin=await services.saved_context.origin(tenant, history))
        if call.envelope.action == "compact" or history.shape == "with-tools":
            return call
        has_dropped_tools = call.trail and call.trail.toolset and call.extends
        if call.trail and has_dropped_tools and call.envelope.headers.get(RESTORE_HEADER) != "off":
            return replace(call, tools=await services.saved_context.tools(tenant, call.trail.toolset, targets))
        before_question = history.size(max(history.head, len(history.blocks) - 1)) - history.size(history.head)
        may_share_a_document = call.is_one_off and before_question >= provider.min_prefix_tokens / 2
        if may_share_a_document and not call.envelope.action:
            is_shared = await services.prefixes.was_just_sent(tenant, history, provider.cache_ttl_seconds)
            return replace(call, is_shared=is_shared)
        return call
