import asyncio
import signal
import time

import aiohttp
import msgspec
import pytest

from shared.redis import keys
from shared.redis.store import Store
from shared.usage.record import Miss, Tokens
from tests.fleet import Fleet, lone_redis
from tests.usage.conftest import entry, open_site, record
from workers import aggregator
from workers.aggregator import Aggregator


async def counted(site):
    return (await site.json())["total"]["requests"]


async def drained(site):
    async with asyncio.timeout(20):
        while await site.redis.xlen(keys.USAGE):
            await asyncio.sleep(0.02)
    return await counted(site)


async def test_a_record_sent_again_counts_once(site):
    again = record()
    await site.count(again, again, record())
    await site.count(again)

    assert await drained(site) == 2


@pytest.mark.parametrize(
    ("on_the_stream", "at_the_aggregator"),
    [
        pytest.param((0, 590, 595, 700), (0, 590, 595, 700), id="in step"),
        pytest.param((0, 590, 595, 700), (0, 5000, 5000, 5000), id="the aggregator was away"),
        pytest.param((0, 10**6, 10**6 + 1, 10**6 + 2), (0, 590, 595, 700), id="Redis's clock jumped"),
    ],
)
async def test_an_id_is_known_for_ten_minutes(site, monkeypatch, on_the_stream, at_the_aggregator):
    first = record()
    now = int(time.time())
    steps = zip(on_the_stream, at_the_aggregator, (first, record(), first, record()), (1, 2, 2, 2), strict=True)
    for added, read, item, remembered in steps:
        monkeypatch.setattr(time, "time", lambda read=read: now + read)
        await site.redis.xadd(keys.USAGE, entry(item), id=f"{(now + added) * 1000}-0")
        await site.count()
        assert await site.redis.zcard(keys.COUNTED) == remembered

    assert await counted(site) == 3


async def test_racing_aggregators_count_each_record_once(site, redis_url):
    stores = [Store(redis_url) for _ in range(3)]
    for _ in range(10):
        await site.put(*(record() for _ in range(20)))
        await asyncio.gather(*(Aggregator(store, site.settings).step() for store in stores))
    await asyncio.gather(*(store.close() for store in stores))

    assert await drained(site) == 200


async def test_an_aggregator_that_stalls_before_its_commit_overwrites_nothing(site, redis_url):
    class Stalling(Store):
        async def run(self, *arguments):
            await site.count(record())
            return await super().run(*arguments)

    await site.put(record())
    store = Stalling(redis_url)
    await Aggregator(store, site.settings).step()
    await store.close()

    assert await drained(site) == 2


async def test_unreadable_entries_are_set_aside_and_block_nothing(site):
    await site.redis.xadd(keys.USAGE, {"wrong-field": "x"})
    broken = [b"", b"\xc1", b"\x91" * 50_000, msgspec.msgpack.encode({"version": 1}), record(shape="round")]
    broken += [record(cost_usd=float("nan")), record(baseline_usd=float("inf")), record(at=1e18), record(at=-1e11)]
    huge = [record(tokens=Tokens(input=2**63 - 1)) for _ in range(3)]
    await site.count(*broken, *huge)
    await site.count(record())

    assert await drained(site) == 4
    assert await site.redis.llen(keys.UNREADABLE) == len(broken) + 1


async def test_records_of_a_later_version_wait_for_a_newer_aggregator(site, monkeypatch):
    monkeypatch.setattr(aggregator, "BATCH", 5)
    await site.count(*(record(version=2) for _ in range(12)), record())
    await site.count(record())
    assert (await counted(site), await site.redis.xlen(keys.USAGE)) == (2, 12)

    monkeypatch.setattr("shared.usage.record.VERSION", 2)
    site.aggregator = Aggregator(site.store, site.settings)
    await site.count()
    assert await drained(site) == 14


@pytest.mark.real_redis
async def test_a_full_redis_is_still_drained_and_read(site):
    await site.put(*(record() for _ in range(50)))
    await site.redis.config_set("maxmemory", 1)
    try:
        with pytest.raises(Exception, match="maxmemory"):
            await site.put(record())
        await site.count()
        assert await drained(site) == 50
    finally:
        await site.redis.config_set("maxmemory", 0)


async def test_rollups_work_on_fakeredis():
    async with lone_redis(volatile=True) as fleet, open_site(fleet.redis_url, usage={"rows_per_day": 2}) as site:
        again = record(miss=Miss("expired", "", 5, 0.25))
        await site.count(again, b"junk", record(version=2))
        await site.count(again, *(record(conversation=f"c{number}", cost_usd=0.01) for number in range(3)))

        assert await counted(site) == 4
        assert [row["miss_cost_usd"] for row in (await site.json("misses"))["rows"]] == [0.25]
        assert len((await site.json("calls", conversation="talk"))["rows"]) == 1


@pytest.mark.real_redis
async def test_real_aggregators_outlive_kills_and_an_empty_redis_and_stop_on_sigterm():
    async with Fleet(edges=0, workers=0, aggregators=2) as fleet, open_site(fleet.redis_url) as site:
        victim, survivor = fleet.aggregators
        await site.put(*(record() for _ in range(5000)))
        fleet.kill(victim)
        assert await drained(site) == 5000

        fleet.kill(fleet.redis)
        async with aiohttp.ClientSession(survivor.url) as http:
            assert (await http.get("/v1/usage/summary")).status == 503
            for saved in fleet.folder.rglob("appendonly*.*"):
                saved.unlink()
            await asyncio.to_thread(fleet.restart, fleet.redis)
            await site.redis.connection_pool.disconnect()
            await site.put(record())
            assert await drained(site) == 1
            assert (await (await http.get("/v1/usage/summary?period=7d")).json())["rows"][0]["requests"] == 1
            assert "kedge_usage_records_total" in await (await http.get("/metrics")).text()

        fleet.kill(survivor, signal.SIGTERM)
        assert survivor.process.wait(10) == 0
