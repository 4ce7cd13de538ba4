"""Every attempt is metered once, whenever its worker dies."""

import asyncio

import msgspec
import pytest

from kedge.simulator import Reply
from shared.redis import keys
from shared.server.role import background
from shared.usage.record import Record
from tests.gateway.talk import Talk
from tests.outages.conftest import full
from tests.trust.client import until
from tests.usage.conftest import record
from workers.spending.meter import Meter
from workers.spending.reaper import reap


async def metered(store):
    entries = await store.ask("XRANGE", keys.USAGE, "-", "+")
    return [msgspec.msgpack.decode(fields[1], type=Record) for _, fields in entries]


async def test_a_call_whose_worker_falls_silent_is_metered_once_as_an_estimate(bench):
    bench.anthropic.script.append(Reply("Late.", delay=60))
    calling = asyncio.create_task(bench.post(Talk().use_tool()))  # Its meter shows no sign of life.
    await until(lambda: bench.anthropic.calls)

    await asyncio.gather(reap(bench.store), reap(bench.store))
    [estimate] = await bench.records()
    calling.cancel()  # The worker was only frozen, and now meters the attempt itself.
    await asyncio.wait([calling])

    assert await bench.records() == [estimate]
    assert estimate.usage_is_estimated and estimate.outcome == "failed" and estimate.cost_usd > 0
    assert 0.5 < estimate.tokens.prompt / bench.anthropic.calls[0].bill.total < 2


async def test_a_call_that_ends_leaves_nothing_to_reap(bench):
    bench.anthropic.script.append(Reply(status=400))
    await bench.post(Talk())
    await bench.send(Talk())

    await reap(bench.store)

    assert [(each.status, each.usage_is_estimated) for each in await bench.records()] == [(400, False), (200, False)]


async def test_only_the_dead_workers_attempts_are_reaped(store):
    living = Meter(store)
    Meter(store).begin(record(id="abandoned"))
    living.begin(record(id="long"))

    async with background(living.beat()):
        await reap(store)
    living.add(record(id="long"))

    assert [(each.id, each.outcome) for each in await metered(store)] == [("abandoned", "failed"), ("long", "ok")]
    assert not await store.ask("EXISTS", keys.ATTEMPTS)


@pytest.mark.real_redis
async def test_a_call_that_ends_while_redis_is_full_is_not_taken_for_a_dead_workers(store):
    meter = Meter(store)
    meter.begin(record(id="long"))

    async with full(store):
        meter.add(record(id="long"))
        await reap(store)

    assert [each.outcome for each in await metered(store)] == ["ok"]
