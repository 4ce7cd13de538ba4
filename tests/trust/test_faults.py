"""A fleet with no client keys and short limits, facing bad clients, bad providers and the loss of its parts."""

import asyncio
import gzip
import json
import shutil
import signal

import pytest
import redis
from backports import zstd

from kedge.simulator import Reply
from shared.queue.protocol import MAX_BODY_BYTES
from shared.redis import keys
from tests.fleet import SIMULATED, Fleet
from tests.trust import bulk
from tests.trust.client import DIALECTS, after_tool, edge_holds, question, send_and_never_read, until, with_tool

pytestmark = pytest.mark.real_redis
LIMITS = """
[limits]
keep_alive_seconds = 0.1
slow_client_seconds = 1
reply_seconds = 4
reply_mb = 16
"""
STORY = "Once upon a time there was a reply that came in several parts."


@pytest.fixture(scope="module")
def running():
    with Fleet(SIMULATED + bulk.CONFIG + LIMITS, aggregators=0) as fleet:
        yield fleet


@pytest.fixture
def fleet(running):
    """One edge and one worker, whatever the test before did to them."""
    for role in ("redis", "worker", "edge"):
        if not any(member.alive for member in running.of(role)):
            running.restart(running.of(role)[0])
    running.wait(running.edges[0])
    return running


@pytest.fixture
async def provider(fleet):
    simulator = fleet.provider()
    simulator.bulk = bulk.Bulk(simulator)
    async with simulator:
        yield simulator


async def open_streams(client, provider, pause):
    provider.respond = lambda _: Reply(STORY, pause=pause)
    before = len(provider.calls)
    responses = await asyncio.gather(*(client.begin(each, question(each, stream=True)) for each in DIALECTS))
    await until(lambda: len(provider.calls) >= before + 3)
    provider.respond = lambda _: Reply(STORY)
    return asyncio.gather(*map(client.finish, DIALECTS, responses))


async def assert_unavailable(client, reason):
    for result in await asyncio.wait_for(asyncio.gather(*map(client.call, DIALECTS)), 20):
        assert (result.status, result.headers["retry-after"]) == (503, "1")
        assert reason in result.error


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "site.example"}, 403),
        ({"host": "localhost.site.example"}, 403),
        ({"origin": "https://site.example"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"content-type": "text/plain"}, 415),
        ({"content-type": "application/x-www-form-urlencoded"}, 415),
        ({"host": "localhost:8484", "origin": "http://localhost:8484"}, 200),
        ({"host": "[::1]:8484", "content-type": "application/json; charset=utf-8"}, 200),
    ],
)
async def test_without_keys_no_web_page_can_make_a_call(client, provider, headers, status):
    result = await client.call(headers=headers)

    assert (result.status, bool(result.error), len(provider.calls)) == (status, status != 200, status == 200)


async def test_without_keys_no_web_page_can_read_data(client):
    for path in ("/v1/usage/summary", "/metrics", "/v1/models"):
        assert (await client.get(path, headers={"host": "site.example"})).status == 403


async def test_only_listed_routes_are_served(client, provider):
    result = await client.get("/v1/organizations/api_keys")

    assert (result.status, "Not Found" in result.error) == (404, True)


@pytest.mark.parametrize(("name", "pack"), [("gzip", gzip.compress), ("zstd", zstd.compress)])
async def test_a_compressed_body_is_limited_by_its_inflated_size(client, provider, name, pack):
    body, headers = question("responses", "Some words. " * 9000), {"content-encoding": name}
    plain = json.dumps(body).encode()

    assert await client.works(dialect="responses", body=pack(plain), headers=headers)
    assert provider.calls[0].body["input"] == body["input"]
    for sent, status in ((pack(plain + b" " * MAX_BODY_BYTES, 1), 413), (pack(plain)[:-40], 400), (plain, 400)):
        result = await client.call("responses", sent, headers=headers)
        assert (result.status, bool(result.error)) == (status, True)


async def test_a_quiet_stream_is_kept_alive(client, provider):
    for result in await (await open_streams(client, provider, pause=0.8)):
        assert DIALECTS[result.dialect].keep_alive in result.body
        assert (result.normal, result.text) == (True, STORY)


async def test_a_held_stream_is_kept_alive(client, provider):
    first = question("messages", "Many words. " * 3000, **with_tool("messages"))
    final = after_tool("messages", first, "call_1", "ok") | {"stream": True}
    del final["tools"]
    provider.script += [Reply("First."), Reply(STORY, thinking="Hmm.", pause=0.8)]

    assert await client.works(body=first)
    result = await client.call(body=final)

    assert provider.calls[1].body["tools"]
    assert (result.payloads[0], result.normal, result.text) == ({"type": "ping"}, True, STORY)


async def test_only_openais_sdk_is_spared_events_before_its_response_is_created(client, provider):
    provider.respond = lambda _: Reply(STORY, delay=0.8)
    body = question("responses", stream=True)

    codex, sdk = await asyncio.gather(
        client.call("responses", body), client.call("responses", body, headers={"x-stainless-lang": "python"})
    )

    assert (codex.payloads[0]["type"], sdk.payloads[0]["type"]) == ("keepalive", "response.created")


async def test_a_corrupt_body_does_not_cost_the_next_call_its_connection(client):
    result = await client.call("responses", b"not zstd", headers={"content-encoding": "zstd"})

    assert (result.status, result.headers["connection"]) == (400, "close")


async def test_an_error_after_a_keep_alive_is_an_error_event(client, provider):
    provider.respond = lambda _: Reply(status=400, message="Too late.", delay=0.8)

    for result in await asyncio.gather(*(client.call(each, question(each, stream=True)) for each in DIALECTS)):
        assert (result.status, result.error) == (200, "Too late.")


async def test_a_stream_that_the_provider_cuts_ends_in_an_error(client, provider):
    provider.respond = lambda _: Reply(STORY, cut_after=4)

    for dialect in DIALECTS:
        assert (await client.call(dialect, question(dialect, stream=True))).error


async def test_a_client_that_leaves_cancels_its_call(client, provider):
    provider.script.append(Reply(STORY, pause=30))
    response = await client.begin(body=question("messages", stream=True))
    await until(lambda: provider.calls)

    response.close()

    assert await until(lambda: provider.calls[0].hung_up, 3)


async def test_a_reply_past_the_size_limit_is_cut_and_not_bought_again(client, provider):
    provider.bulk.reply_bytes = 17 << 20

    for stream in (False, True):
        assert "reply_mb" in (await client.call(body=question("messages", model="bulk", stream=stream))).error
    assert provider.bulk.calls == 2


async def test_endless_providers_and_clients_that_never_read_or_send_are_cut_off(client, provider, fleet):
    async def stalled_body():
        yield b"{"
        await asyncio.sleep(30)

    provider.respond = lambda _: Reply(STORY, endless=True)
    provider.bulk.reply_bytes = 8 << 20
    bodies = [(each, question(each, stream=stream)) for each in DIALECTS for stream in (False, True)]
    endless = asyncio.gather(*(client.call(*each) for each in bodies))
    deaf = [send_and_never_read(fleet.url, question("messages", model="bulk", stream=each)) for each in (False, True)]

    assert (await client.call(body=stalled_body())).status == 408
    assert all("took too long" in result.error for result in await endless)
    await until(lambda: not any(edge_holds(fleet.edges[0], connection) for connection in deaf))
    await until(lambda: all(call.hung_up for call in provider.calls) and not provider.bulk.open)
    assert (len(provider.calls), provider.bulk.calls) == (6, 2)
    for connection in deaf:
        connection.close()


async def test_a_client_that_reads_too_late_finds_an_error(client, provider):
    response = await client.begin(body=question("messages", model="bulk", stream=True))
    await until(lambda: provider.bulk.calls and not provider.bulk.open)

    assert "did not read" in (await client.finish("messages", response)).error


async def test_a_full_redis_gives_503_until_it_has_room(client, provider, fleet):
    with redis.Redis.from_url(fleet.redis_url) as store:
        store.config_set("maxmemory", 1)
        try:
            await assert_unavailable(client, "Redis is full")
            left = store.pttl(keys.WORKER_ALIVE)
            store.pexpire(keys.WORKER_ALIVE, left - 1000)
            await until(lambda: store.pttl(keys.WORKER_ALIVE) > left - 1000)  # Or the reason would become "no worker".
        finally:
            store.config_set("maxmemory", 0)

    assert await client.works()


async def test_a_frozen_redis_gives_503_until_it_thaws(client, provider, fleet):
    fleet.kill(fleet.redis, signal.SIGSTOP)
    try:
        await assert_unavailable(client, "Redis")
    finally:
        fleet.kill(fleet.redis, signal.SIGCONT)

    await until(client.works)
    assert len(provider.calls) == 1  # The refused calls' tickets arrived late, and were not run.


async def test_the_loss_of_redis_ends_streams_and_an_empty_one_will_do(client, provider, fleet):
    streams = await open_streams(client, provider, pause=30)

    fleet.kill(fleet.redis)

    assert all("Redis" in result.error for result in await asyncio.wait_for(streams, 3))
    await assert_unavailable(client, "Redis")
    assert (await client.get("/readyz")).status == 503
    shutil.rmtree(fleet.folder / "appendonlydir")
    await asyncio.to_thread(fleet.restart, fleet.redis)
    await until(client.works)


async def test_workers_join_and_leave_under_load(client, provider, fleet):
    async def load():
        while old.alive:
            results.append(await client.call(body=question("messages", stream=True)))
            await asyncio.sleep(0.05)

    old, results = fleet.workers[0], []
    provider.respond = lambda _: Reply(STORY)
    loads = asyncio.gather(load(), load())
    await asyncio.to_thread(fleet.spawn, "worker")
    streams = [await open_streams(client, provider, pause=1) for _ in range(2)]
    fleet.kill(old, signal.SIGTERM)
    await loads

    results += [result for some in streams for result in await some]
    assert all(result.normal and result.text == STORY for result in results)
    assert (len(provider.calls), old.process.returncode) == (len(results), 0)


async def test_a_killed_workers_calls_end_in_errors_and_are_not_sent_again(client, provider, fleet):
    streams = await open_streams(client, provider, pause=30)
    provider.script.append(Reply(delay=30))
    whole = asyncio.create_task(client.call())
    await until(lambda: len(provider.calls) == 4)

    for worker in fleet.workers:
        fleet.kill(worker)

    assert all("has stopped" in result.error for result in [*await streams, await whole])
    assert ((await whole).status, len(provider.calls)) == (503, 4)
    with redis.Redis.from_url(fleet.redis_url) as store:
        assert store.pexpire(keys.WORKER_ALIVE, 200, lt=True)  # It would lapse by itself, in seconds.
    for _ in ("queued before it lapsed", "refused at once"):
        await assert_unavailable(client, "No Kedge worker")


async def test_an_edge_that_is_told_to_stop_finishes_its_streams_and_uploads(client, provider, fleet):
    async def upload():
        body = json.dumps(question("messages")).encode()
        yield body[:10]
        await asyncio.sleep(0.2)
        edge.process.terminate()
        await asyncio.sleep(0.2)
        yield body[10:]

    edge, streams = fleet.edges[0], await open_streams(client, provider, pause=1)

    results = [await client.call(body=upload()), *await streams]

    assert all(result.normal and result.text == STORY for result in results)
    assert await asyncio.to_thread(edge.process.wait, 10) == 0
