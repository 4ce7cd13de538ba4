"""The first half of a call: parse it, load its state, anchor it and route it."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace
from prometheus_client import Counter

from shared.config.savings import Level
from shared.config.settings import Config
from shared.dialects.errors import Refusal
from shared.queue.protocol import Envelope
from workers.offload import LIGHT_BYTES, compute
from workers.pipeline.call import Call
from workers.pipeline.edits.anchor import LEVELS, Known, Policy, anchor
from workers.pipeline.history.blocks import BYTES_PER_TOKEN
from workers.pipeline.history.chain import History
from workers.pipeline.history.part import views
from workers.pipeline.history.request import Request
from workers.pipeline.planning.plan import Plan, PlanOptions, plan
from workers.pipeline.rewrite import Rewriter
from workers.pipeline.route import Candidate, route
from workers.pipeline.target import Target
from workers.pipeline.translate import keeps_state
from workers.serving.histories import Histories
from workers.state.conversations import Conversations
from workers.state.ledger import Ledger
from workers.state.saved_context import reasoning_keys
from workers.targets.catalog import Catalog

COMPRESSION_HEADER = "x-kedge-compression"
COMPRESSION_BYTES_PER_TOKEN = 20  # Compressing a token takes as long as parsing this many bytes.
FAILURES = Counter("kedge_compressor_failures", "Tool results sent unedited because the compressor raised.")


class _Anchoring(NamedTuple):
    request: Request
    saved: int
    is_known: bool


class Preparer:
    def __init__(
        self,
        config: Config,
        catalog: Catalog,
        ledger: Ledger,
        conversations: Conversations,
        default_level: Level,
        clock: Callable[[], float],
    ) -> None:
        self.catalog = catalog
        self.lessons = conversations.lessons
        self._ledger = ledger
        self._conversations = conversations
        self._compression = config.compression
        self._level = config.compression.level or default_level
        self._clock = clock
        self._histories = Histories(config.cache.history_memory_mb)

    async def read(self, envelope: Envelope, body: bytes) -> History:
        """Raises `Refusal` for a request that is not sound."""
        return await self._histories.read(envelope, body)

    async def prepare(
        self, envelope: Envelope, history: History, *, in_batch: bool = False
    ) -> tuple[Call, list[Candidate]]:
        """The call, its edits safely in the ledger, and its targets in order. Counting tokens writes nothing."""
        targets = self.catalog.targets(envelope, history.request, in_batch=in_batch)
        policy = self._policy(envelope)
        writes = envelope.action != "count_tokens"
        history = await self._conversations.first_sent.steadied(envelope.tenant, history, writes=writes)
        looking = asyncio.create_task(self._conversations.look_up(envelope, history, targets))
        try:
            anchored = await self._anchor(envelope.tenant, history, policy, writes=writes)
            found = await looking
        finally:
            looking.cancel()
        snapshot = await self._conversations.load(found, envelope, history, targets)
        call = Call(
            envelope=envelope,
            now=self._clock(),
            history=history,
            anchored=anchored.request,
            saved=anchored.saved,
            is_known=anchored.is_known,
            snapshot=snapshot,
        )
        routing = self.catalog.routing(history.request.get("model"))
        size = history.unread_bytes if len(targets) > 1 else 0
        return call, await compute(envelope.tenant, size, route, call, targets, routing)

    async def plan(self, call: Call, target: Target, options: PlanOptions | None = None) -> Plan:
        """Raises `Ineligible` if the target cannot express the request."""
        options = options or PlanOptions()
        if call.trail and call.trail.drops_thinking:
            options = replace(options, drop_thinking=True)
        size = call.history.unread_bytes
        if not call.trail or call.trail.target != target.id:  # Every turn is yet to be fitted to this target.
            size = max(size, call.history.tokens * BYTES_PER_TOKEN)
        tenant = call.envelope.tenant
        if keeps_state(call.envelope.dialect, target.provider):
            names = await compute(tenant, size, reasoning_keys, call, target)
            options = replace(options, kept=await self._conversations.saved_context.reasoning(names))
        return await compute(tenant, size, _plan_ahead if size > LIGHT_BYTES else plan, call, target, options)

    async def _anchor(self, tenant: str, history: History, policy: Policy, *, writes: bool) -> _Anchoring:
        """Where another worker wrote an entry first, start again from that."""
        new_tokens = history.tokens - history.size(history.answered) if policy.level != "off" else 0
        size = history.unread_bytes + new_tokens * COMPRESSION_BYTES_PER_TOKEN
        reading = await self._ledger.read(tenant, history, hopeful=writes)
        known = reading.known
        if history.results:
            await self._ledger.send_pending()
        while True:
            anchored = await compute(tenant, size if history.results else 0, anchor, history, known, policy)
            FAILURES.inc(anchored.failures)
            if writes and not await self._ledger.write(tenant, history, reading, anchored):
                reading = await self._ledger.read(tenant, history, hopeful=False)
                known = reading.known
            elif anchored.request:
                return _Anchoring(anchored.request, anchored.saved, reading.known.covers(history))
            else:  # There were too many new results for one step.
                known = Known(anchored.entries)

    def _policy(self, envelope: Envelope) -> Policy:
        settings = self._compression
        asked = envelope.headers.get(COMPRESSION_HEADER, LEVELS[-1])
        highest: Level = "off" if self._conversations.fullness.is_tight_for(envelope.tenant) else self._level
        for level in LEVELS:
            if level == asked.lower():
                # A request can only lower the level.
                return Policy(min(highest, level, key=LEVELS.index), settings.skip_tools, settings.read_tools)
        raise Refusal(400, f"{COMPRESSION_HEADER} must be one of {', '.join(LEVELS)}.")


def _plan_ahead(call: Call, target: Target, options: PlanOptions) -> Plan:
    """The plan, and the work on each turn that sending it would do on the event loop. The turns remember that."""
    planned = plan(call, target, options)
    views(planned.request.turns)
    Rewriter(call, planned)
    return planned
