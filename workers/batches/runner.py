"""Each batch is one arq job, run in turns: do what can be done now, then end the batch or come back later."""

import asyncio
import contextlib
import sys
import time
from typing import Any

import msgspec
import structlog
from arq import ArqRedis, Retry, Worker, func
from redis.exceptions import RedisError

from shared.batches import jobs
from shared.batches.records import DAY, VERSION, Batch
from shared.config.savings import Level
from shared.queue.protocol import Envelope
from shared.redis import faults, keys
from shared.server import role
from shared.server.client_keys import ended_message
from shared.server.role import Process
from workers.batches.fleet import FleetRun
from workers.batches.run import BatchRun, Result
from workers.batches.runtime import BatchRuntime
from workers.batches.shipments import Shipments
from workers.batches.sorter import ItemSorter
from workers.state import batches
from workers.state.batch_queue import LEASE_SECONDS, LONGEST_DEFER_SECONDS, BatchQueue
from workers.state.batches import BatchState, BatchTurn

POLL_SECONDS = 0.5
EAGER_POLLS = 20
EAGER_POLL_SECONDS = 0.05  # After a job starts, when its next turn or another batch is likely.
FIRST_REPLY_SECONDS = 120  # How long items wait for the first of their prefix. Unstreamed, its reply begins late.
TURN_SECONDS = 600
CROWDED_TURN_SECONDS = 20
log = structlog.get_logger()


class Runner:
    def __init__(self, process: Process, default_level: Level) -> None:
        self._process = process
        self._store = process.store
        self._runtime = BatchRuntime(process, default_level)
        self._arq = Worker(
            [func(self._job, name=jobs.FUNCTION, timeout=DAY, max_tries=sys.maxsize, keep_result=0)],
            queue_name=keys.BATCH_JOBS,
            redis_pool=ArqRedis(self._store.client.connection_pool),
            handle_signals=False,
            max_jobs=sys.maxsize,  # arq loses a slot with each Redis fault, so `_poll` does the counting.
            job_serializer=msgspec.msgpack.encode,
            job_deserializer=msgspec.msgpack.decode,
        )
        self._arq.in_progress_timeout_s = LEASE_SECONDS  # By default, a killed job waits out its whole timeout.
        self._queue = BatchQueue(self._store)
        self._is_crowded = False  # Batches wait that this worker has no room for.
        self._eager_polls = 0

    async def run(self) -> None:
        """Stands in for arq's own loop, which ends at a Redis fault. On SIGTERM, the calls in flight finish."""
        stopping = self._process.stopping
        async with role.background(self._runtime.meter.beat()):
            while not stopping.is_set():
                with contextlib.suppress(RedisError):
                    await self._poll()
                self._eager_polls = max(0, self._eager_polls - 1)
                await asyncio.sleep(EAGER_POLL_SECONDS if self._eager_polls else POLL_SECONDS)
            with contextlib.suppress(TimeoutError):
                running = asyncio.gather(*self._arq.tasks.values(), return_exceptions=True)
                await asyncio.wait_for(running, self._process.config.limits.drain_seconds)
        await self._runtime.close()

    async def _poll(self) -> None:
        running = self._arq.tasks
        for name in [name for name, task in running.items() if task.done()]:
            running.pop(name).exception()  # Redis failed arq's bookkeeping. The job is still queued.
        free = await self._queue.unclaimed(besides=running)
        if not self._store.is_settled:
            return
        taken = self._queue.take(free, running)
        self._is_crowded = any(free.values())
        if taken:
            self._eager_polls = EAGER_POLLS
            await self._arq.start_jobs([name.encode() for name in taken])

    async def _job(self, ctx: dict[Any, Any], *arguments: Any, **_: Any) -> None:
        version, *names = arguments
        if version > VERSION:
            raise Retry(LEASE_SECONDS)  # For a newer worker.
        try:
            batch = await Batch.find(self._store, *names)
            wait = await self._turn(batch) if batch and not batch.ended_at else None
        except RedisError as fault:
            faults.report(fault)
            wait = 1
        except Exception:
            log.exception("batch turn failed", id=names[-1])
            wait = LONGEST_DEFER_SECONDS / 4
        if wait is not None:
            raise Retry(wait)

    async def _turn(self, batch: Batch) -> float | None:
        """How long to wait for the next turn, or None if the batch has ended."""
        await self._process.keys.refresh()
        if not (turn := await BatchState(self._store, batch).begin_turn()):
            return 1
        envelope = jobs.unseal(turn.sealed_caller, self._process.launch.secret)
        run = BatchRun(self._runtime, batch, envelope or Envelope("", batch.tenant, batch.dialect_name))
        watching = asyncio.create_task(self._watch(run, turn.number))
        try:
            await (self._work(run, turn) if envelope else _give_up(run, turn))
        finally:
            watching.cancel()
            if not run.is_superseded:
                run.state.end_turn(has_room=run.has_room)
        if run.is_superseded:
            return LEASE_SECONDS  # arq now deletes the other worker's lease. By then that one has set it again.
        if (now := await Batch.find(self._store, batch.tenant, batch.id)) and now.done < now.total:
            waited = 0 if run.must_leave else abs(time.time() - (now.cancelled_at or now.created_at))
            return min(LONGEST_DEFER_SECONDS, 0.1 + waited / 10)
        if now:
            await batches.publish(self._store, now)
            log.info("batch ended", id=now.id, tenant=now.tenant, items=now.total, succeeded=now.succeeded)
        return None

    async def _work(self, run: BatchRun, turn: BatchTurn) -> None:
        run.has_room = await self._runtime.has_room_for_results(run.batch.tenant)
        # A killed worker may still be named as the writer of a prefix, and is not worth waiting for.
        await _advance(run, FIRST_REPLY_SECONDS if turn.was_left_cleanly else LEASE_SECONDS / 2)
        if not run.has_room:
            log.warning("batch waits for room in Redis", id=run.batch.id, tenant=run.batch.tenant)

    async def _watch(self, run: BatchRun, turn: int) -> None:
        """Renew the job's lease, learn of a cancellation, and end the turn in time."""
        batch = run.batch
        began = time.monotonic()
        while not run.is_superseded:
            await asyncio.sleep(POLL_SECONDS)
            if time.monotonic() - began > (CROWDED_TURN_SECONDS if self._is_crowded else TURN_SECONDS):
                run.is_out_of_time = True
            with contextlib.suppress(RedisError):
                latest, cancelled_at = await run.state.renew_turn(turn)
                batch.cancelled_at = batch.cancelled_at or cancelled_at  # A failover can lose it for a moment.
                run.is_superseded = latest != turn
                run.has_room = run.has_room and await self._runtime.has_room_for_results(batch.tenant)


async def _give_up(run: BatchRun, turn: BatchTurn) -> None:
    """The caller's headers have expired, or cannot be read."""
    unreadable = Result.error(run.batch.dialect, 500, "KEDGE_SECRET has changed since the batch was accepted.")
    await run.write_off(await run.state.remaining(), unreadable if turn.sealed_caller else Result("expired"))


async def _advance(run: BatchRun, patience: float) -> None:
    shipments = Shipments(run)

    async def unsent() -> set[int]:
        return await run.state.remaining() - {number for each in await shipments.open() for number in each.numbers}

    for shipment in await shipments.open():
        if not run.must_leave:
            await shipments.follow(shipment)
    is_warming = time.time() < run.batch.held_until and await shipments.open()
    if run.may_send and not is_warming:
        await FleetRun(run, patience).run(await ItemSorter(run, shipments).run(await unsent()))
    if run.closing:
        await run.write_off(await unsent(), Result(run.closing))
    elif key := run.ended_key:
        await run.write_off(await unsent(), Result.error(run.batch.dialect, 401, ended_message(key)))
