"""Kills, restarts and expiry."""

import asyncio
import signal

import openai
import pytest
import redis

from kedge.simulator import Reply
from tests.batches.team import CONFIG, PROVIDER_KEY, Team, ask, openai_lines, requests, until
from tests.fleet import Fleet
from workers.state.batch_queue import LEASE_SECONDS


@pytest.fixture(scope="module")
def fleet():
    """Each test leaves it with a worker."""
    with Fleet(CONFIG, workers=2, aggregators=0) as running:
        yield running


def worker_on(fleet, batch):
    return next(worker for worker in fleet.workers if batch.id in worker.log.read_text())


async def test_sigterm_lets_the_calls_in_flight_finish_and_another_worker_does_the_rest(fleet, team):
    team.provider.script += [Reply("Quick."), *[Reply("Slow.", delay=0.7)] * 8]
    batch = await team.batches().create(requests=requests("fleet", 20))
    await until(lambda: len(team.provider.calls) == 9)
    fleet.kill(leaving := worker_on(fleet, batch), signal.SIGTERM)

    assert (await team.ended(batch))[0].request_counts.succeeded == len(team.provider.calls) == 20
    assert await asyncio.to_thread(leaving.process.wait) == 0
    assert f'{batch.id}-9"' not in leaving.log.read_text()


@pytest.mark.real_redis
async def test_every_item_has_one_result_after_workers_and_redis_are_killed(fleet, team):
    team.provider.script += [*[Reply("Quick.")] * 30, *[Reply("Never heard.", delay=30)] * 8]
    team.remote.mute = True  # The provider accepts two batches, and the worker dies before it hears so.
    batch = await team.batches().create(requests=requests("fleet", 80))
    shipped = await team.batches().create(requests=requests("claude", 5))
    filed = await team.submit_file(openai_lines([ask("gpt", "Hi")] * 3))
    await until(lambda: len(team.provider.calls) == 38 and len(team.remote.batches) == 2)

    for member in fleet.members:
        fleet.kill(member)
    starting = [fleet.restart(member, wait=False) for member in (fleet.redis, fleet.workers[0], *fleet.edges)]
    for member in starting:
        await asyncio.to_thread(fleet.wait, member)

    assert (await team.ended(batch))[0].request_counts.succeeded == 80
    assert (await team.ended(shipped))[0].request_counts.succeeded == 5
    assert (await team.file_ended(filed))[0].request_counts.completed == 3
    assert len(team.remote.batches) == 2
    assert len(team.provider.calls) == 80 + 5 + 3 + 8  # Only the calls in flight were made again.

    stored = b"".join(path.read_bytes() for path in fleet.folder.rglob("*.aof"))
    assert batch.id.encode() in stored and PROVIDER_KEY.encode() not in stored
    assert PROVIDER_KEY not in fleet.logs() and "Case 1." not in fleet.logs()
    with redis.Redis.from_url(fleet.redis_url) as client:
        assert client.keys("*batch-caller*") == client.keys("*batch-items*") == []
        assert [key for key in client.keys("*:batch-*") if client.ttl(key) == -1] == []


@pytest.mark.real_redis
async def test_no_item_is_sent_again_when_redis_is_away_for_longer_than_a_lease(fleet, team):
    for worker in fleet.workers:
        if not worker.alive:
            await asyncio.to_thread(fleet.restart, worker)
    team.provider.respond = lambda _: Reply("Slow.", delay=LEASE_SECONDS + 3)
    batches = [await team.batches().create(requests=requests("fleet", 1)) for _ in range(6)]
    await until(lambda: len(team.provider.calls) == 6)
    team.provider.respond = lambda _: Reply("Bought twice.")

    fleet.kill(fleet.redis)
    await asyncio.sleep(LEASE_SECONDS)
    await asyncio.to_thread(fleet.restart, fleet.redis)

    assert [(await team.ended(batch))[0].request_counts.succeeded for batch in batches] == [1] * 6
    assert len(team.provider.calls) == 6


async def test_on_fakeredis_with_no_secret_a_batch_warns_and_expires():
    config = CONFIG.replace("concurrency = 8", "concurrency = 1, window_hours = 0.001")
    config = config.replace("\nopenai.", '\nanthropic.api_key = "configured"\nopenai.')
    async with Fleet(config, aggregators=0, volatile=True, env={"KEDGE_SECRET": ""}) as fleet, Team(fleet) as team:
        team.remote.paused, team.provider.respond = True, lambda _: Reply("Slow.", delay=0.3)
        batch, results = await team.run([*requests("fleet", 20), {"custom_id": "far", "params": ask("claude", "Hi")}])

        assert "will not survive a restart" in batch.kedge["warning"]
        assert [results[name].type for name in ("r0", "r19", "far")] == ["succeeded", "expired", "expired"]
        assert [remote.cancelled for remote in team.remote.batches.values()] == [True]
        with pytest.raises(openai.BadRequestError, match="KEDGE_SECRET"):
            await team.submit_file(openai_lines([ask("gpt", "Hi")]))
