"""Runs items as ordinary calls, as many at once as the provider will take."""

import asyncio
import contextlib
import random
import time
from collections.abc import Collection

from redis.exceptions import RedisError

from shared.batches.records import Item
from shared.dialects.errors import Refusal
from shared.queue.protocol import Envelope
from workers.batches.run import BatchRun, Result
from workers.sink import Collected
from workers.transports.failure import Failure

MOST_HELD_BYTES = 16 << 20
MOST_FAULTS = 4  # Of one item. Being told to slow down is not one.
SLOW_DOWN = (429, 529)
FIRST_WAIT_SECONDS = 0.25
LONGEST_WAIT_SECONDS = 60


class FleetRun:
    def __init__(self, run: BatchRun, patience: float) -> None:
        self._run = run
        self._runtime = run.runtime
        self._patience = patience
        self._most = self._runtime.process.config.batches.concurrency
        self._width = float(self._most)  # Calls allowed at once.
        self._calls = 0
        self._resume_at = 0.0
        self._door = asyncio.Lock()
        self._call_ended = asyncio.Event()
        self._successes = 0

    async def run(self, numbers: Collection[int]) -> None:
        sizes: dict[asyncio.Task[None], int] = {}
        async with asyncio.TaskGroup() as tasks:
            try:
                async for item in self._run.items(numbers):
                    while len(sizes) >= self._most or sum(sizes.values()) > MOST_HELD_BYTES:
                        done, _ = await asyncio.wait(sizes, return_when=asyncio.FIRST_COMPLETED)
                        sizes = {task: size for task, size in sizes.items() if task not in done}
                    if not self._run.may_send:
                        return
                    sizes[tasks.create_task(self._run_item(item))] = len(item.text)
            except RedisError:
                return  # The calls in flight are paid for, so they finish. The next turn takes the rest.

    async def _run_item(self, item: Item) -> None:
        run = self._run
        dialect = self._run.batch.dialect
        tries = 0
        faults = 0
        successes = self._successes
        try:
            envelope, body = run.request(item)
        except Refusal as refusal:
            await run.finish(item, Result.error(dialect, refusal.status, refusal.message))
            return
        with self._runtime.meter.watching(envelope.request_id) as records:
            while await self._enter():
                before = len(records)
                reply = await self._call(envelope, body)
                failure = Failure(reply.status, bytes(reply.body), reply.headers)
                is_ours = len(records) == before and reply.status in (429, 503)  # No provider was called.
                faults += reply.status not in SLOW_DOWN and not is_ours
                if not failure.may_work_again or faults == MOST_FAULTS:
                    self._successes += 1
                    self._width = min(self._most, self._width + 1 / self._width)
                    await run.finish_call(item, reply.status, failure.body, records)
                    return
                wait = FIRST_WAIT_SECONDS * 2 ** min(tries, 8) * random.uniform(0.75, 1.25)
                wait = min(wait, 1) if is_ours else failure.retry_after or wait
                tries += 1
                until = time.monotonic() + min(wait, LONGEST_WAIT_SECONDS)
                if reply.status in SLOW_DOWN and (tries <= MOST_FAULTS or self._successes == successes):
                    self._width = max(1, self._width / 2)
                    self._resume_at = max(self._resume_at, until)
                successes = self._successes  # One item that is always refused, while others pass, must not stop them.
                await self._rest(until)

    async def _call(self, envelope: Envelope, body: bytes) -> Collected:
        try:
            # An item can wait long for a shared prefix, and the batch be cancelled or paused meanwhile.
            reply = Collected(is_wanted=lambda: self._run.may_send and time.monotonic() >= self._resume_at)
            await self._runtime.gateway.answer(envelope, body, reply, self._patience)
        finally:
            self._calls -= 1
            self._call_ended.set()
        return reply

    async def _enter(self) -> bool:
        """Wait for a call's turn. False if no more may be sent."""
        async with self._door:
            await self._keep_to_rate()
            await self._runtime.give_way()
            while self._run.may_send:
                if time.monotonic() < self._resume_at:
                    await self._rest(self._resume_at)
                elif self._calls >= int(self._width):
                    self._call_ended.clear()
                    await self._call_ended.wait()
                else:
                    self._calls += 1
                    return True
        return False

    async def _keep_to_rate(self) -> None:
        """A tenant's items share an allowance of the size of its rate limit, and leave its own calls theirs."""
        tenant = self._run.batch.tenant
        limit = self._runtime.process.config.tenant(tenant).requests_per_minute
        while limit and self._run.may_send:
            with contextlib.suppress(RedisError):
                if await self._run.state.take_slot(limit):
                    return
            await asyncio.sleep(min(1, max(0.002, 6 / limit)))

    async def _rest(self, until: float) -> None:
        while self._run.may_send and (left := until - time.monotonic()) > 0:
            await asyncio.sleep(min(left, 0.5))
