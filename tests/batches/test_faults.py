"""Kills, restarts and expiry, each on a fleet of its own."""

import asyncio
import signal

import openai
import pytest
import redis

from shared.simulator import Reply
from tests.batches.team import CONFIG, PROVIDER_KEY, Team, ask, openai_lines, requests, until
from tests.fleet import Fleet


@pytest.mark.real_redis
async def test_every_item_has_one_result_after_workers_and_then_everything_are_killed():
    async with Fleet(CONFIG, aggregators=0) as fleet, Team(fleet) as team:
        team.provider.respond = lambda _: Reply("Done.", delay=0.05)
        batch = await team.batches().create(requests=requests("fleet", 120))
        await until(lambda: len(team.provider.calls) >= 30)
        team.remote.mute = True  # The provider accepts these two, and the worker dies before it hears so.
        shipped = await team.batches().create(requests=requests("claude", 5))
        filed = await team.submit_file(openai_lines([ask("gpt", "Hi")] * 3))
        team.provider.respond = lambda _: Reply("Done.", delay=30)
        await until(lambda: len(team.remote.batches) == 2)
        fleet.kill(fleet.workers[0])
        team.provider.respond, before = lambda _: Reply("Done.", delay=0.05), len(team.provider.calls)

        for member in fleet.members:
            fleet.kill(member)
        for member in (fleet.redis, *fleet.workers, *fleet.edges):
            await asyncio.to_thread(fleet.restart, member)

        assert before < 120
        assert (await team.ended(batch))[0].request_counts.succeeded == 120
        assert (await team.ended(shipped))[0].request_counts.succeeded == 5
        assert (await team.file_ended(filed))[0].request_counts.completed == 3
        assert len(team.remote.batches) == 2
        assert len(team.provider.calls) <= 120 + 8 + 5 + 3  # Only the calls in flight were made again.

        stored = b"".join(path.read_bytes() for path in fleet.folder.rglob("*.aof"))
        assert batch.id.encode() in stored and PROVIDER_KEY.encode() not in stored
        assert PROVIDER_KEY not in fleet.logs() and "Case 1." not in fleet.logs()
        with redis.Redis.from_url(fleet.redis_url) as client:
            assert client.keys("*batch-caller*") == client.keys("*batch-items*") == []
            assert [key for key in client.keys("*:batch-*") if client.ttl(key) < 0] == []


async def test_sigterm_lets_the_calls_in_flight_finish_and_another_worker_does_the_rest():
    async with Fleet(CONFIG, aggregators=0) as fleet, Team(fleet) as team:
        team.provider.script += [Reply("Slow.", delay=0.7)] * 8
        batch = await team.batches().create(requests=requests("fleet", 20))
        await until(lambda: len(team.provider.calls) == 8)
        [first] = fleet.workers
        fleet.kill(first, signal.SIGTERM)
        fleet.spawn("worker", wait=False)

        assert (await team.ended(batch))[0].request_counts.succeeded == len(team.provider.calls) == 20
        assert await asyncio.to_thread(first.process.wait) == 0


async def test_on_fakeredis_with_no_secret_a_batch_warns_and_expires():
    config = CONFIG.replace("concurrency = 8", "concurrency = 1, window_hours = 0.0005")
    config = config.replace("\nopenai.", '\nanthropic.api_key = "configured"\nopenai.')
    async with Fleet(config, aggregators=0, volatile=True, env={"KEDGE_SECRET": ""}) as fleet, Team(fleet) as team:
        team.remote.paused, team.provider.respond = True, lambda _: Reply("Slow.", delay=0.3)
        batch, results = await team.run([*requests("fleet", 20), {"custom_id": "far", "params": ask("claude", "Hi")}])

        assert "will not survive a restart" in batch.kedge["warning"]
        assert [results[name].type for name in ("r0", "r19", "far")] == ["succeeded", "expired", "expired"]
        assert [remote.cancelled for remote in team.remote.batches.values()] == [True]
        with pytest.raises(openai.BadRequestError, match="KEDGE_SECRET"):
            await team.submit_file(openai_lines([ask("gpt", "Hi")]))
