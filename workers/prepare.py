"""The first half of a call: parse it, load its state, anchor it and route it."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from cachetools import LRUCache
from prometheus_client import Counter

from shared.config.savings import Level
from shared.config.settings import Config
from shared.dialects import Dialect
from shared.dialects.errors import Refusal
from shared.queue.protocol import Envelope
from workers.pipeline.call import Call
from workers.pipeline.edits import anchor
from workers.pipeline.edits.anchor import LEVELS, Anchored, Policy
from workers.pipeline.history import parse
from workers.pipeline.history.chain import History, check
from workers.pipeline.history.parse import Parsed
from workers.pipeline.planning.plan import Plan, PlanOptions, plan
from workers.pipeline.route import Candidate, route
from workers.pipeline.target import Target
from workers.pipeline.translate import keeps_state
from workers.state.conversations import Conversations
from workers.state.ledger import Ledger
from workers.targets.catalog import Catalog

COMPRESSION_HEADER = "x-kedge-compression"
FAILURES = Counter("kedge_compressor_failures", "Tool results sent unedited because the compressor raised.")


class _Read(NamedTuple):
    parsed: Parsed
    history: History
    size: int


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
        self._ledger = ledger
        self._conversations = conversations
        self._compression = config.compression
        self._level = config.compression.level or default_level
        self._clock = clock
        room = config.cache.history_memory_mb * 2**20
        self._recent: LRUCache[tuple[str, Dialect, bytes], _Read] = LRUCache(room, getsizeof=lambda read: read.size)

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
        targets = self.catalog.targets(envelope, history.request, in_batch=in_batch)
        policy = self._policy(envelope)
        snapshot, anchored = await asyncio.gather(
            self._conversations.load(envelope, history, targets),
            self._anchor(envelope.tenant, history, policy, writes=envelope.action != "count_tokens"),
        )
        call = Call(
            envelope=envelope,
            now=self._clock(),
            history=history,
            anchored=anchored.request,
            saved=anchored.saved,
            is_known=all(index >= history.answered for index in anchored.new),
            snapshot=snapshot,
        )
        return call, route(call, targets, self.catalog.routing(history.request.get("model")))

    async def plan(self, call: Call, target: Target, options: PlanOptions | None = None) -> Plan:
        """Raises `Ineligible` if the target cannot express the request."""
        options = options or PlanOptions()
        if call.trail and call.trail.drops_thinking:
            options = replace(options, drop_thinking=True)
        if keeps_state(call.envelope.dialect, target.provider):
            options = replace(options, kept=await self._conversations.saved_context.reasoning(call, target))
        return plan(call, target, options)

    async def _anchor(self, tenant: str, history: History, policy: Policy, *, writes: bool) -> Anchored:
        """Where another worker wrote an entry first, start again from that."""
        while True:
            known = await self._ledger.read(tenant, history, to_write=writes)
            if history.results:
                await self._ledger.send_pending()
            anchored = anchor.anchor(history, known, policy)
            FAILURES.inc(anchored.failures)
            if not anchored.new or not writes or await self._ledger.write(tenant, history, anchored.new):
                return anchored

    def _policy(self, envelope: Envelope) -> Policy:
        settings = self._compression
        asked = envelope.headers.get(COMPRESSION_HEADER, LEVELS[-1])
        for level in LEVELS:
            if level == asked.lower():
                # A request can only lower the level.
                return Policy(min(self._level, level, key=LEVELS.index), settings.skip_tools, settings.read_tools)
        raise Refusal(400, f"{COMPRESSION_HEADER} must be one of {', '.join(LEVELS)}.")
