"""No tenant takes all of the batch queue, or all of the room in Redis."""

import base64
import os

import openai
import pytest

from kedge.simulator import Reply
from shared.batches import blobs
from shared.redis.store import Store
from tests.batches.team import CONFIG, ask, openai_lines, requests, until
from tests.fleet import Fleet
from workers.state.batch_queue import MOST_JOBS

STORAGE_MB = 2


@pytest.fixture(scope="module")
def fleet():
    with Fleet(CONFIG.replace("concurrency = 8", f"concurrency = 1, storage_mb = {STORAGE_MB}"), aggregators=0) as up:
        yield up


def noise(size):
    """Text that takes about this many bytes, however it is compressed."""
    return base64.b64encode(os.urandom(size)).decode()


async def upload(team, tenant, size):
    return await team.openai(tenant).files.create(file=openai_lines([ask("gpt", noise(size))]), purpose="batch")


async def fill(team, tenant):
    files = []
    with pytest.raises(openai.RateLimitError, match=r"batches\.storage_mb"):
        for _ in range(100):
            files.append(await upload(team, tenant, 50_000))
    return files


async def delete(team, tenant, files):
    for file in files:
        await team.openai(tenant).files.delete(file.id)


async def test_a_tenant_that_uploads_all_it_may_leaves_room_for_another_and_gets_its_own_back(team):
    files = await fill(team, "main")
    others = [await upload(team, "other", 200_000)]
    await delete(team, "other", others)
    await delete(team, "main", files)
    again = await fill(team, "main")
    await delete(team, "main", again)

    assert 0.7 < len(files) * 50_000 / (STORAGE_MB << 20) < 0.85
    assert len(again) == len(files)


async def test_a_batch_whose_results_have_no_room_pauses_until_they_have(team):
    files = await fill(team, "main")
    await delete(team, "main", [files.pop()])
    team.provider.script += [Reply(noise(400_000)), *[Reply("Slow.", delay=0.2)] * 9]
    batch = await team.batches().create(requests=requests("fleet", 10, max_tokens=10**6))

    async def is_paused():
        return "paused" in ((await team.batches().retrieve(batch.id)).kedge["warning"] or "")

    await until(is_paused)
    assert len(team.provider.calls) < 10
    await delete(team, "main", files)

    assert (await team.ended(batch))[0].request_counts.succeeded == len(team.provider.calls) == 10
    await team.batches().delete(batch.id)


async def test_a_batch_runs_while_another_tenants_fill_the_worker(team):
    team.provider.script += [Reply("Slow.", delay=600)] * MOST_JOBS
    for _ in range(2 * MOST_JOBS):
        await team.batches().create(requests=requests("fleet", 1))
    await until(lambda: len(team.provider.calls) == MOST_JOBS)

    batch, _ = await team.run(requests("fleet", 2), "other")

    assert batch.request_counts.succeeded == 2
    assert len(team.provider.calls) == MOST_JOBS + 2


async def test_large_results_are_read_one_at_a_time_and_small_ones_together(redis_url):
    store = Store(redis_url)
    results = [b"y"] * 227 + [b"x" * blobs.CHUNK_BYTES] * 5
    await store.ask("RPUSH", "results", *map(blobs.pack, results))

    pieces = [piece async for piece in blobs.read(store, "results", at_once=100)]
    await store.close()

    assert b"".join(pieces) == b"".join(results)
    assert list(map(len, pieces[-6:])) == [100] + [blobs.CHUNK_BYTES] * 5
