"""A shipment is some of a batch's items, as one batch of a provider's. This sends shipments and follows them."""

import secrets
import time
from functools import partial

import msgspec
import structlog
from msgspec.structs import replace

from shared import wire
from shared.batches.records import Item
from shared.dialects import ANTHROPIC_BATCHES, DIALECTS, MESSAGES, OPENAI_BATCHES, Dialect, DialectName
from shared.dialects.errors import Refusal, error_message
from shared.redis.store import patiently
from shared.wire import MALFORMED
from workers.batches.provider_api import Answer, Anthropic, OpenAI, ProviderBatchApi
from workers.batches.replies import Reply, error_for_client, for_client
from workers.batches.run import BatchRun, Result
from workers.offload import compute
from workers.pipeline.accounting.outcome import Outcome
from workers.pipeline.call import Call
from workers.pipeline.history.request import Request
from workers.pipeline.planning import thinking
from workers.pipeline.planning.headers import forwarded_headers
from workers.pipeline.planning.plan import Plan, PlanOptions
from workers.pipeline.rewrite import Rewriter
from workers.pipeline.route import Candidate
from workers.pipeline.target import Target
from workers.transports.failure import Failure

log = structlog.get_logger()


class Lane(msgspec.Struct, frozen=True):
    """What the items of one shipment have in common."""

    model: str  # As the client named it.
    target: str
    dialect_name: DialectName = msgspec.field(name="dialect")
    betas: str
    drops_thinking: bool

    @property
    def dialect(self) -> Dialect:
        return DIALECTS[self.dialect_name]


class Shipment(msgspec.Struct):
    name: str
    lane: Lane
    numbers: list[int]
    at: float
    ids: list[str] = []  # The provider's id for it; or else, if that was never heard, those that it may have.
    is_sure: bool = False


class Shipments:
    def __init__(self, run: BatchRun) -> None:
        self._run = run
        self._runtime = run.runtime
        self._batch = run.batch
        self._preparer = run.runtime.gateway.preparer

    async def open(self) -> list[Shipment]:
        return await self._run.state.values("shipments", Shipment)

    async def next_to_go(self, numbers: set[int]) -> set[int]:
        """Once a provider's queue has overflowed, items go a part at a time, each after the one before has ended."""
        if not (pace := await self._pace()):
            return numbers
        return set() if await self.open() else set(sorted(numbers)[:pace])

    async def _pace(self) -> int:
        return int(max(await self._run.state.values("pace", int), default=0))

    def targets(self, model: str) -> tuple[Target, ...]:
        request = Request.of(self._batch.dialect, {"model": model})
        return self._preparer.catalog.targets(self._run.envelope, request, in_batch=True)

    async def prepare(self, item: Item) -> tuple[Call, list[Candidate]]:
        await self._runtime.give_way()
        envelope, body = self._run.request(item)
        return await self._preparer.prepare(envelope, await self._preparer.read(envelope, body), in_batch=True)

    async def plan(self, call: Call, target: Target, *, drop_thinking: bool) -> Plan:
        """Restoring tools can take a second try, which a batch has no time for. And five minutes are over too soon."""
        options = PlanOptions(
            restore_tools=False, drop_thinking=drop_thinking, forces_long=MESSAGES.name in target.provider.markers
        )
        return await self._preparer.plan(call, target, options)

    async def send(self, lane: Lane, bodies: dict[int, bytes]) -> None:
        """It is stored first, so that if the answer is lost the next turn looks for it, and does not pay twice."""
        shipment = Shipment(secrets.token_hex(12), lane, list(bodies), time.time())
        await self._save(shipment)
        try:
            names = list(map(self._run.name, bodies))
            shipment.ids = [await self._api(lane).create(shipment.name, names, list(bodies.values()))]
        except Failure as failure:
            if failure.status == 429 or not failure.may_work_again:
                await self._forget(shipment)
            if failure.may_work_again:
                raise
            if len(bodies) > 1 and failure.status == 400 and b"requests." in failure.body:  # It blames one of them.
                for half in (shipment.numbers[: len(bodies) // 2], shipment.numbers[len(bodies) // 2 :]):
                    await self.send(lane, {number: bodies[number] for number in half})
            else:
                await self._run.write_off(bodies, self._refused(lane, failure))
        else:
            shipment.is_sure = True
            await patiently(partial(self._save, shipment))
            log.info("batch shipped", id=self._batch.id, target=lane.target, items=len(bodies), to=shipment.ids[0])

    async def follow(self, shipment: Shipment) -> None:
        try:
            await self._follow(shipment, self._api(shipment.lane))
        except Failure as failure:
            log.warning("batch not followed", id=self._batch.id, target=shipment.lane.target, status=failure.status)
            if self._run.closing and not shipment.ids:  # A provider that was never reached cannot hold up the end.
                await self._forget(shipment)
            elif shipment.ids and (failure.status == 404 or (self._run.closing and not failure.may_work_again)):
                await self._close(shipment, set(shipment.numbers), self._refused(shipment.lane, failure))
        except (Refusal, *MALFORMED):  # The config no longer has its target, or the provider's answer is not sound.
            log.exception("batch not followed", id=self._batch.id, target=shipment.lane.target)
            if self._run.closing:
                await self._forget(shipment)

    async def _follow(self, shipment: Shipment, api: ProviderBatchApi) -> None:
        run = self._run
        if not shipment.ids:
            found = await api.search(shipment.name, len(shipment.numbers), shipment.at)
            taken = {other.ids[0] for other in await self.open() if other.is_sure}
            shipment.ids = [name for name in found if name not in taken]
            shipment.is_sure = bool(shipment.ids) and shipment.lane.dialect.batch_format is OPENAI_BATCHES
            return await (self._save(shipment) if shipment.ids else self._forget(shipment))
        state = await api.state(shipment.ids[0])
        if not api.has_ended(state):
            if run.closing and shipment.is_sure:  # Or it may be someone else's.
                await api.cancel(shipment.ids[0])
            return None
        if api.overflowed(state):
            await run.state.put("pace", "items", max(1, len(shipment.numbers) // 2))
            return await self._forget(shipment)
        if pace := await self._pace():
            await run.state.put("pace", "items", min(2 * pace, self._batch.total))
        async with self._runtime.loading[self._batch.tenant]:
            return await self._collect(shipment, api, state)

    async def _collect(self, shipment: Shipment, api: ProviderBatchApi, state: wire.Json) -> None:
        run = self._run
        is_answered = False
        numbers = await run.state.remaining() & set(shipment.numbers)
        items = {run.name(item.number): item async for item in run.items(numbers)}
        async for answer in api.results(state, list(map(run.name, shipment.numbers))):
            if run.must_leave or not run.has_room:
                return
            is_answered = True
            if item := items.pop(answer.name, None):
                await self._take(item, answer, shipment)
        if state.get("status") == "failed" and is_answered:
            items = {}  # Some lines were turned down and none ran, so the rest go again.
        lost = Result.error(self._batch.dialect, 502, "The provider's batch ended with no result for this request.")
        missing = {item.number for item in items.values()}
        await self._close(shipment, missing, Result(run.closing) if run.closing else lost)

    async def _take(self, item: Item, answer: Answer, shipment: Shipment) -> None:
        """Preparing the item again gives the same edits, since the ledger has them."""
        run = self._run
        lane = shipment.lane
        if not answer.status:
            return await run.finish(item, Result(run.closing or answer.kind))
        with self._runtime.meter.watching(run.name(item.number)) as records:
            call = replace((await self.prepare(item))[0], now=shipment.at)
            plan = await self.plan(call, self._target(lane), drop_thinking=lane.drops_thinking)
            reply = await self._record(call, plan, shipment, item, answer)
            if not lane.drops_thinking and thinking.may_recover(call, plan.target, answer.status, answer.body):
                return await run.state.put("unbound", item.number, True)  # It goes again, in the next shipment.
            return await run.finish_call(item, reply.status, reply.body, records, half=True)

    async def _record(self, call: Call, plan: Plan, shipment: Shipment, item: Item, answer: Answer) -> Reply:
        """Store and meter one reply, and give it as the client should get it."""
        rewriter = Rewriter(call, plan)
        dialects = (shipment.lane.dialect, self._batch.dialect)
        reply = await compute(self._batch.tenant, len(answer.body), for_client, answer, rewriter, *dialects)
        outcome = Outcome(
            call=call,
            plan=plan,
            reader=rewriter.reader,
            kind="ok" if reply.status < 300 else "failed",
            status=answer.status,
            began=shipment.at,
            answered=time.time(),
            kept=rewriter.kept,
        )
        recorder = self._runtime.gateway.sender.recorder
        recorder.store(outcome)
        recorder.meter(outcome, f"{shipment.name}-{item.number}")  # It may be fetched again, and an id counts once.
        return reply

    async def _close(self, shipment: Shipment, missing: set[int], result: Result) -> None:
        """Be done with the provider's batch. If it was only a guess, the next is tried, and then the items go again."""
        if shipment.is_sure:
            await self._run.write_off(missing, result)
        elif missing and shipment.ids[1:]:
            return await self._save(msgspec.structs.replace(shipment, ids=shipment.ids[1:]))
        return None if self._run.must_leave else await self._forget(shipment)

    def _refused(self, lane: Lane, failure: Failure) -> Result:
        if failure.status not in (404, 405):
            error = error_for_client(failure.status, failure.body, lane.dialect, self._batch.dialect)
            return Result.of(self._batch.dialect, error.status, error.body)
        advice = 'If it has no batch API, set batch = "fleet" for it, at full price'
        return Result.error(self._batch.dialect, 404, f"{lane.target}: {error_message(failure.body)} ({advice}.)")

    def _target(self, lane: Lane) -> Target:
        return {target.name: target for target in self.targets(lane.model)}[lane.target]

    def _api(self, lane: Lane) -> ProviderBatchApi:
        target = self._target(lane)
        headers = forwarded_headers(self._run.envelope, target, lane.dialect, lane.betas)
        api = Anthropic if lane.dialect.batch_format is ANTHROPIC_BATCHES else OpenAI
        return api(self._runtime.transport, self._batch.tenant, target, lane.dialect, headers)

    async def _save(self, shipment: Shipment) -> None:
        await self._run.state.put("shipments", shipment.name, shipment)

    async def _forget(self, shipment: Shipment) -> None:
        await self._run.state.remove("shipments", shipment.name)
