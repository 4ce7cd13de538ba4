"""Sorts a batch's items: into shipments where their target has a batch API, and the rest to the fleet."""

import time
from collections import defaultdict
from functools import partial

import structlog
from redis.exceptions import RedisError

from shared.batches.jobs import GRACE_SECONDS
from shared.batches.records import DAY, Item
from shared.dialects.errors import Refusal
from shared.redis.store import patiently
from workers.batches.run import BatchRun, Result
from workers.batches.shipments import Lane, Shipments
from workers.pipeline.call import Call
from workers.pipeline.planning.fan_out import shared_prefixes
from workers.pipeline.planning.plan import Plan
from workers.pipeline.route import none_fits
from workers.pipeline.target import USUAL_RATIOS
from workers.pipeline.translate import Ineligible
from workers.spending.worst_case import worst_case
from workers.transports.failure import Failure

# Held before they are sent; far below what providers take.
MOST_BYTES = 16 << 20
MOST_ITEMS = 10_000
WARMING_SECONDS = 3600  # The longest that items wait for the first of their prefix.
ASSUMED_INPUT_PRICE = 1e-6
log = structlog.get_logger()


class _NoRoom(Exception):
    """The budget is held by requests in flight."""


class ItemSorter:
    def __init__(self, run: BatchRun, shipments: Shipments) -> None:
        self._run = run
        self._shipments = shipments
        self._runtime = run.runtime
        self._lanes: dict[Lane, dict[int, bytes]] = defaultdict(dict)
        self._bytes = 0
        self._count = 0
        self._for_fleet: set[int] = set()
        self._cold: set[tuple[str, bytes]] = set()  # Prefixes whose first item is loaded.
        self._followers: dict[int, float] = {}  # The other items with those, and the dollars that waiting saves each.

    async def run(self, numbers: set[int]) -> set[int]:
        """Ship what can go now, and give the items that need ordinary calls."""
        run = self._run
        offered: dict[str, bool] = {}
        async for item in run.items(numbers):
            if item.model not in offered:
                offered[item.model] = self._is_offered(item.model)
            if not offered[item.model]:
                self._for_fleet.add(item.number)
        if numbers := await self._shipments.next_to_go(numbers - self._for_fleet):
            async with self._runtime.loading[run.batch.tenant]:
                try:
                    await self._ship(numbers)
                except Failure as failure:
                    log.warning("batch not shipped yet", id=run.batch.id, status=failure.status)
        return self._for_fleet

    def _is_offered(self, model: str) -> bool:
        try:
            return any(target.provider.batch == "provider" for target in self._shipments.targets(model))
        except Refusal:
            return False  # The gateway will say why.

    async def _ship(self, numbers: set[int]) -> None:
        run = self._run
        worth = self._runtime.process.config.batches.warm_first_usd
        try:
            await self._load(numbers, may_wait=not run.batch.held_until)
            waits = bool(self._followers) and sum(self._followers.values()) >= worth
            if not waits:
                await self._load(set(self._followers), may_wait=False)
        except _NoRoom:
            waits = False
        await self._flush()
        if waits and run.may_send:
            await run.state.hold_until(time.time() + WARMING_SECONDS)

    async def _load(self, numbers: set[int], *, may_wait: bool) -> None:
        run = self._run
        dialect = self._run.batch.dialect
        async for item in run.items(numbers):
            if not run.may_send:
                return
            try:
                await self._sort(item, may_wait)
            except Refusal as refusal:
                if refusal.status == 429 and "x-should-retry" not in refusal.headers:
                    raise _NoRoom from None
                await run.finish(item, Result.of(dialect, refusal.status, refusal.body(dialect)))
            except RedisError:
                raise
            except Exception:
                log.exception("item failed", request_id=(name := run.name(item.number)))
                await run.finish(item, Result.error(dialect, 500, f"Kedge failed. Its log names {name}."))
            if self._bytes > MOST_BYTES or self._count == MOST_ITEMS:
                await self._flush()

    async def _sort(self, item: Item, may_wait: bool) -> None:
        call, candidates = await self._shipments.prepare(item)
        # Thinking that is bound to tools which the call has dropped is sure to fail. Other thinking gets one try.
        drops = call.history.thinks
        if drops and not call.snapshot.tools:
            drops = await self._run.state.has("unbound", item.number)
        unfit = []
        for target, _ in candidates:
            try:
                plan = await self._shipments.plan(call, target, drop_thinking=drops)
            except Ineligible as why:
                unfit.append(f"{target.name}: {why}")
                continue
            if target.provider.batch == "fleet":
                self._for_fleet.add(item.number)
            elif not (may_wait and self._follows(item, call, plan)):
                await self._hold(item, call, plan)
                betas = plan.headers.get("anthropic-beta", "")
                lane = Lane(item.model, target.name, plan.request.dialect.name, betas, plan.options.drop_thinking)
                body = self._lanes[lane][item.number] = plan.request.encode()
                self._bytes += len(body)
                self._count += 1
            return
        raise none_fits(unfit)

    def _follows(self, item: Item, call: Call, plan: Plan) -> bool:
        """Whether an earlier item will write a prefix that this one could read."""
        source = plan.source
        cold = shared_prefixes(call, plan)
        ends = {source.prefix(end): end for end in (source.head, len(source.blocks) - 1, len(source.blocks))}
        tokens = max((source.size(ends[each]) for each in cold if (plan.target.id, each) in self._cold), default=0)
        if not tokens:
            self._cold.update((plan.target.id, each) for each in cold)
            return False
        rates = plan.target.rates(call.tokens)
        scale = 1 if rates else ASSUMED_INPUT_PRICE
        rates = rates or USUAL_RATIOS
        self._followers[item.number] = tokens * scale * ((rates.write_long if plan.long else rates.write) - rates.read)
        return True

    async def _hold(self, item: Item, call: Call, plan: Plan) -> None:
        """The hold is stored, to outlive this worker. The item's result releases it."""
        run = self._run
        if self._runtime.budgets.of(run.envelope) and not await run.state.has("holds", item.number):
            worst = await worst_case(call, plan)
            hold = await self._runtime.budgets.hold(run.envelope, plan.target, worst, seconds=DAY + GRACE_SECONDS)
            await patiently(partial(run.state.put, "holds", item.number, hold))

    async def _flush(self) -> None:
        self._bytes = 0
        self._count = 0
        while self._lanes and not (self._run.closing or self._run.is_superseded):
            await self._shipments.send(*self._lanes.popitem())
