"""The stand-in for Redis does what Kedge asks of the real one. Each test runs on both."""

import asyncio

import pytest
from redis.exceptions import NoScriptError, ResponseError

from shared.redis.store import Script, Store
from tests.fleet import lone_redis

EVERY_BYTE = bytes(range(256))
READ = ("XREADGROUP", "GROUP", "workers", "one", "BLOCK", 5000, "STREAMS", "tickets", ">")


@pytest.fixture(scope="module", params=["fakeredis", pytest.param("redis", marks=pytest.mark.real_redis)])
def server(request):
    with lone_redis(volatile=request.param == "fakeredis") as server:
        yield server


@pytest.fixture
async def store(server):
    store = Store(server.redis_url)
    await store.ask("FLUSHALL")
    await store.ask("XGROUP", "CREATE", "tickets", "workers", "$", "MKSTREAM")
    yield store
    await store.close()


async def test_an_error_in_a_pipeline_spoils_no_other_reply(store):
    commands = [("SET", "key", EVERY_BYTE * 8192), ("LPUSH", "key", 1), ("NONSENSE",), ("GET", "key"), ("GET", "no")]

    done, wrong_type, unknown, value, absent = await asyncio.gather(
        *(store.ask(*command) for command in commands), return_exceptions=True
    )

    assert (done, value, absent) == (b"OK", EVERY_BYTE * 8192, None)
    assert str(wrong_type).startswith("WRONGTYPE")
    assert isinstance(unknown, ResponseError)


async def test_a_script_is_unknown_until_it_has_been_sent(store):
    script = Script("return {redis.call('SET', KEYS[1], ARGV[1]), redis.call('GET', KEYS[1]), 7, false}")
    with pytest.raises(NoScriptError):
        await store.ask("EVALSHA", script.digest, 0)

    assert await store.run(script, ["key"], EVERY_BYTE) == [b"OK", EVERY_BYTE, 7, None]
    assert await store.ask("EVALSHA", script.digest, 1, "key", "again") == [b"OK", b"again", 7, None]


async def test_a_publish_counts_only_living_subscribers(store):
    listener, heard = store.link(), asyncio.Queue()
    listener.on_message = heard.put_nowait
    await listener.ask("SUBSCRIBE", "inbox")

    assert await store.ask("PUBLISH", "inbox", EVERY_BYTE) == 1
    assert await heard.get() == EVERY_BYTE
    listener.close()
    reached = [await asyncio.sleep(0.02) or await store.ask("PUBLISH", "inbox", "") for _ in range(15)]
    assert reached[-1] == 0


async def test_a_blocked_read_gets_the_next_ticket_and_another_can_claim_it(store):
    reader = store.link()
    waiting = asyncio.gather(reader.ask(*READ), reader.ask("PING"))
    await asyncio.sleep(0.05)
    ticket = [await store.ask("XADD", "tickets", "*", "body", EVERY_BYTE), [b"body", EVERY_BYTE]]

    assert await waiting == [[[b"tickets", [ticket]]], b"PONG"]
    assert (await store.ask("XAUTOCLAIM", "tickets", "workers", "two", 0, "0-0"))[1] == [ticket]
    assert await store.ask("XREADGROUP", "GROUP", "workers", "one", "BLOCK", 1, "STREAMS", "tickets", ">") is None
    reader.close()


async def test_a_reader_that_hung_up_takes_no_ticket(store):
    reader = store.link()
    reader.tell(*READ)
    await asyncio.sleep(0.05)
    reader.close()
    await asyncio.sleep(0.05)

    await store.ask("XADD", "tickets", "*", "body", "")
    await asyncio.sleep(0.05)

    assert (await store.ask("XPENDING", "tickets", "workers"))[0] == 0
