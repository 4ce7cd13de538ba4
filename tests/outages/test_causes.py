"""Redis URLs, and what is said when Redis refuses."""

import asyncio

import pytest
from redis.exceptions import RedisError

from shared.redis import address, faults
from shared.redis.store import Script, Store
from tests.fleet import lone_redis

WRITE = Script("return redis.call('SET', KEYS[1], ARGV[1])")


def test_a_sentinel_url_keeps_its_two_logins_apart():
    pool = address.pool_for("rediss+sentinel://ada:p%40ss@one,[::1]:5000/main/2?sentinel_password=theirs")
    sentinels = [each.connection_pool.connection_kwargs for each in pool.sentinel_manager.sentinels]

    assert [(each["host"], each["port"], each["password"]) for each in sentinels] == [
        ("one", 26379, "theirs"),
        ("::1", 5000, "theirs"),
    ]
    assert pool.service_name == "main"
    assert [pool.connection_kwargs[name] for name in ("username", "password", "db")] == ["ada", "p@ss", 2]


@pytest.mark.parametrize("url", ["redis+sentinel://one:26379", "redis+sentinel:///main", "redis+sentinel://one:x/main"])
def test_a_sentinel_url_that_lacks_a_part_is_refused(url):
    with pytest.raises(ValueError):
        address.pool_for(url)


@pytest.mark.real_redis
@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("ACL SETUSER default -@write", "An ACL denies"),
        ("CONFIG SET maxmemory 1", "memory is full"),
        ("CONFIG SET min-replicas-to-write 1", "min-replicas-to-write"),
    ],
)
async def test_a_refusal_has_its_cause_inside_a_script_too(command, cause):
    with lone_redis() as server:
        store = Store(server.redis_url)
        await store.ask(*command.split())
        for writing in (store.ask("SET", "key", "value"), store.run(WRITE, ["key"], "value")):
            with pytest.raises(RedisError) as refused:
                await writing
            assert cause in faults.cause_of(refused.value)
        await store.close()


@pytest.mark.real_redis
@pytest.mark.parametrize(("rules", "cause"), [("off +@all", "another password"), ("on +@all -select", "An ACL denies")])
async def test_a_refused_login_fails_until_it_is_allowed(store, redis_url, rules, cause):
    await store.ask("ACL", "SETUSER", "kedge", ">secret", "~*", *rules.split())
    own = Store(redis_url.replace("unix://", "unix://kedge:secret@") + "?db=1")
    try:
        with pytest.raises(RedisError) as refused:
            await own.ask("PING")
        await store.ask("ACL", "SETUSER", "kedge", "on", "+@all")

        assert cause in faults.cause_of(refused.value)
        assert {b"user=kedge", b"db=1"} <= set((await own.ask("CLIENT", "INFO")).split())
    finally:
        await own.close()
        await store.ask("ACL", "DELUSER", "kedge")


async def test_a_connection_that_is_closed_as_a_write_begins_gives_no_fault_but_redis_pys_own(store):
    connection = await store.client.connection_pool.get_connection()
    writing = asyncio.create_task(connection.send_command("PING"))
    await asyncio.sleep(0)

    await connection.disconnect(nowait=True)

    [fault] = await asyncio.gather(writing, return_exceptions=True)
    assert isinstance(fault, RedisError | None)  # From Python 3.12, the write is over by then.
