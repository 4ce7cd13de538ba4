"""What a Redis that is nearly full still takes, and from which tenants."""

import pytest
from structlog.testing import capture_logs

from shared.redis import census, fullness, keys
from tests.crowding import filled
from tests.gateway.talk import Talk, table

pytestmark = pytest.mark.real_redis


@pytest.fixture(autouse=True)
def looks_at_every_call(monkeypatch):
    monkeypatch.setattr(fullness, "LOOK_SECONDS", 0)


async def look(bench):
    """A call begins a look at Redis unless one is under way, and a look takes up to three round trips."""
    for _ in range(2):
        await bench.send(Talk())
        for _ in range(4):
            await bench.store.ask("PING")


def edited(talk, call):
    pairs = zip(call.body["messages"][2::2], talk.body()["messages"][2::2], strict=False)
    return [sent["content"][0]["content"] != given["content"][0]["content"] for sent, given in pairs]


async def test_the_tenant_that_fills_redis_gets_no_new_edits_and_its_old_ones_hold(bench):
    talk = Talk().use_tool(table(1))
    await bench.send(talk)
    async with filled(bench.store.client, keys.EDIT("default", "ballast"), 0.9):
        await look(bench)
        await bench.send(talk.use_tool(table(2)))
    assert edited(talk, bench.anthropic.calls[-1]) == [True, False]

    await look(bench)
    await bench.send(talk.use_tool(table(3)))
    assert edited(talk, bench.anthropic.calls[-1]) == [True, False, True]


@pytest.mark.parametrize(
    ("ballast", "share", "stored"),
    [
        (keys.EDIT("ada", "ballast"), 0.8, ["ada", "bob"]),
        (keys.EDIT("ada", "ballast"), 0.9, ["bob"]),
        (keys.EDIT("ada", "ballast"), 0.96, []),
        (keys.batch_part("ada", "file", "ballast"), 0.9, ["ada", "bob"]),
        ("another program's", 0.9, ["ada", "bob"]),
        ("another program's", 0.96, []),
    ],
)
async def test_edits_and_tools_are_stored_for_the_tenants_that_have_room(bench, ballast, share, stored):
    redis = bench.store.client
    talk = Talk().use_tool(table(1))
    tenants = ["ada", "bob"]
    async with filled(redis, ballast, share):
        await look(bench)
        for tenant in tenants:
            await bench.send(talk, tenant=tenant)
        await bench.store.ask("PING")

    calls = zip(tenants, bench.anthropic.calls[-2:], strict=True)
    assert [tenant for tenant, call in calls if edited(talk, call) == [True]] == stored
    assert [tenant for tenant in tenants if await redis.keys(keys.TOOLS(tenant, "*"))] == stored


async def test_tools_that_redis_lacks_are_stored_by_a_later_call(bench):
    talk = Talk()
    for _ in range(3):
        await bench.send(talk.use_tool())
    await bench.store.ask("PING")
    [key] = await bench.store.client.keys("*:tools:*")
    tools = await bench.store.client.getdel(key)

    for _ in range(2):
        await bench.send(talk.use_tool())

    assert await bench.store.ask("GET", key) == tools


async def test_a_sample_of_the_keys_gives_each_tenants_memory_within_a_fifth(bench):
    store = bench.store
    for number in range(20_000):
        tenant = "ada" if number % 10 else "bob"
        store.tell("SET", keys.EDIT(tenant, str(number)), "x" * (5000 if tenant == "bob" else 1000))
    counted = census.Census(store)

    for _ in range(10):
        await counted.count_more()

    assert counted.bytes_of("ada") == pytest.approx(18_000 * 1100, rel=0.2)
    assert counted.bytes_of("bob") == pytest.approx(2000 * 5200, rel=0.2)
    assert (counted.bytes_of("eve"), counted.largest()) == (0, "ada")


async def test_one_large_key_does_not_stand_for_many(bench):
    store = bench.store
    for number in range(20_000):
        store.tell("SET", keys.EDIT("ada", str(number)), "x")
    store.tell("SETRANGE", keys.EDIT("bob", "large"), 1 << 20, "x")
    counted = census.Census(store)
    estimates = []

    for _ in range(41):
        await counted.count_more()
        estimates.append(counted.bytes_of("bob"))

    assert 1 << 20 < max(estimates) < 4 << 20


async def test_where_the_census_is_denied_a_crowded_redis_gets_no_new_edits(bench):
    talk = Talk().use_tool(table(1))
    await bench.store.ask("ACL", "SETUSER", "default", "-scan")
    try:
        async with filled(bench.store.client, "another program's", 0.9):
            with capture_logs() as logs:
                await look(bench)
            await bench.send(talk)
    finally:
        await bench.store.ask("ACL", "SETUSER", "default", "+@all")

    assert edited(talk, bench.anthropic.calls[-1]) == [False]
    assert sum("nearly full" in line["event"] for line in logs) == 1
