"""What becomes of batches and files when Redis loses or refuses writes. Every process is real."""

import asyncio
import contextlib
import json
import signal

import aiohttp
import anthropic
import openai
import pytest

from shared.batches.blobs import CHUNK_BYTES
from tests.batches.team import CONFIG, PROVIDER_KEY, Team, ask, openai_lines, requests, until
from tests.fleet import Fleet
from tests.replicated import ReplicatedRedis

pytestmark = pytest.mark.real_redis
HEADERS = {"x-kedge-key": "kedge_other", "x-api-key": PROVIDER_KEY}
FOLLOWED = "Redis has restarted or failed over"


@pytest.fixture(scope="module")
def redis():
    with ReplicatedRedis() as running:
        yield running


@pytest.fixture(scope="module")
def fleet(redis):
    with Fleet(CONFIG, aggregators=0, redis_url=redis.url) as running:
        yield running


@pytest.fixture
async def team(fleet):
    async with Team(fleet) as running:
        yield running


@contextlib.asynccontextmanager
async def lost(redis, fleet):
    await asyncio.to_thread(redis.wait_for_copy)
    redis.cut_replication()
    yield
    before = fleet.logs("edge").count(FOLLOWED)
    await asyncio.to_thread(redis.crash)
    await until(lambda: fleet.logs("edge").count(FOLLOWED) > before)


async def test_an_upload_that_loses_its_start_is_refused_and_leaves_nothing(redis, fleet, team):
    entries = requests("fleet", 400, system="x" * (CHUNK_BYTES // 50))
    content = "".join(json.dumps(entry) + "\n" for entry in entries).encode()
    may_end = asyncio.Event()

    async def halves():
        yield content[: len(content) // 2]
        await may_end.wait()
        yield content[len(content) // 2 :]

    async def post(path, data, **headers):
        async with team.http.post(path, data=data, headers=HEADERS | headers) as reply:
            return reply.status

    def stored(pattern):
        return redis.primary.client.keys(f"*:other:batch-{pattern}")

    form = aiohttp.FormData({"purpose": "batch"})
    form.add_field("file", halves(), filename="in.jsonl")
    async with lost(redis, fleet):
        batch = post("/v1/messages/batches", halves(), **{"content-type": "application/jsonl"})
        answers = asyncio.gather(batch, post("/v1/files", form))
        await until(lambda: [redis.primary.client.llen(key) >= 3 for key in stored("*")] == [True, True])
        await asyncio.sleep(0.1)  # For the chunks that follow, since one that met the crash would end the upload.
    may_end.set()

    assert await answers == [503, 503]
    await until(lambda: not stored("*"))
    assert not team.provider.calls


async def test_a_cancellation_and_a_deletion_hold(redis, fleet, team):
    files = team.openai().files
    file = await files.create(file=("in.jsonl", openai_lines([ask("gpt", "Hi")])), purpose="batch")
    ended, _ = await team.run(requests("fleet", 1))
    team.remote.paused = True
    running = await team.batches().create(requests=requests("claude", 3))
    await until(lambda: team.remote.batches)

    async with lost(redis, fleet):
        await files.delete(file.id)
        await team.batches().delete(ended.id)
        await team.batches().cancel(running.id)

    assert (await team.batches().retrieve(running.id)).cancel_initiated_at
    assert (await team.ended(running))[0].request_counts.canceled == 3
    with pytest.raises(openai.NotFoundError):
        await files.retrieve(file.id)
    with pytest.raises(anthropic.NotFoundError):
        await team.batches().retrieve(ended.id)


async def test_a_turn_under_way_does_not_ship_again_what_was_lost(redis, fleet, team):
    [worker] = fleet.workers
    team.remote.paused = True
    fleet.kill(worker, signal.SIGSTOP)
    batch = await team.batches().create(requests=requests("claude", 3))
    await asyncio.to_thread(redis.wait_for_copy)
    redis.cut_replication()
    team.remote.answering.clear()
    fleet.kill(worker, signal.SIGCONT)
    await team.remote.asked.wait()

    crashed = redis.primary
    crashing = asyncio.create_task(asyncio.to_thread(redis.crash))
    await until(lambda: redis.primary is not crashed)
    team.remote.answering.set()  # The turn goes on before the worker has sent its lost writes again.
    await crashing
    team.remote.paused = False

    assert (await team.ended(batch))[0].request_counts.succeeded == 3
    assert len(team.remote.batches) == 1


async def test_a_batch_whose_job_redis_refuses_is_refused(redis, team):
    redis.primary.client.execute_command("ACL", "SETUSER", "default", "resetkeys", "~kedge:*")
    try:
        with pytest.raises(anthropic.InternalServerError, match="cannot use its Redis"):
            await team.batches("paged").create(requests=requests("fleet", 1))
    finally:
        redis.primary.client.execute_command("ACL", "SETUSER", "default", "allkeys")

    assert (await team.batches("paged").list()).data == []
