"""What is still so after a failover that loses writes. Redis, its replica and Sentinel are real."""

import asyncio
import contextlib
import time
from functools import partial
from types import SimpleNamespace

import pytest
from redis.exceptions import RedisError

from shared.config.settings import Config
from shared.config.tenants import KeyTerms
from shared.queue.protocol import Envelope
from shared.redis import keys
from shared.server.access import key_hash
from shared.server.budgets import NANO
from shared.server.client_keys import ClientKeys
from shared.server.role import background
from shared.usage.record import Tokens
from tests.gateway.conftest import Bench
from tests.gateway.talk import Talk, extends
from tests.outages.conftest import watched
from tests.outages.test_metering import metered
from tests.replicated import ReplicatedRedis
from tests.trust.client import until
from tests.usage.conftest import record
from workers.spending.budgets import Budgets
from workers.spending.meter import Meter

pytestmark = pytest.mark.real_redis
CONFIG = Config(tenants={"t": {"budget_usd": 10}})


@pytest.fixture(scope="module")
def redis():
    with ReplicatedRedis() as running:
        yield running


@contextlib.asynccontextmanager
async def lost(redis, *stores, fail_over=None):
    """Redis accepts what the block writes, and then fails over to a replica that has none of it."""
    await asyncio.gather(*(store.ask("PING") for store in stores))
    await asyncio.to_thread(redis.wait_for_copy)
    redis.cut_replication()
    yield
    await asyncio.gather(*(store.ask("PING") for store in stores))
    began = time.monotonic()
    await asyncio.to_thread(fail_over or redis.crash)

    async def has_followed():
        with contextlib.suppress(RedisError):
            await asyncio.gather(*(store.ask("PING") for store in stores))
            return all(store.replaced_at > began for store in stores)

    await until(has_followed)


async def test_usage_spending_and_keys_are_stored_again(redis):
    async with watched(redis.url) as store, watched(redis.url) as other:
        meter = Meter(store)
        budgets = Budgets(CONFIG, store, time.time)
        client_keys = ClientKeys(store, CONFIG)

        async def spend(dollars):
            hold = await budgets.hold(Envelope("", "t", "chat"), SimpleNamespace(cost=lambda _: 5), Tokens())
            budgets.settle(hold, dollars)
            return hold.accounts[0]

        account = await spend(1)
        old = await client_keys.add(KeyTerms(tenant="t", name="old"), key_hash("kedge_old"), "admin")
        async with background(meter.beat()):
            async with lost(redis, store, other):
                meter.begin(record(id="under way"))
                meter.add(record(id="ended"))
                await spend(2)
                await client_keys.add(KeyTerms(tenant="t", name="new"), key_hash("kedge_new"), "admin")
                await ClientKeys(other, CONFIG).revoke(old, "admin")
            await until(lambda: redis.primary.client.hlen(keys.ATTEMPTS))

        assert {each.id for each in await metered(store)} == {"ended"}
        assert await store.ask("HMGET", account, "spent", "held") == [b"%d" % (3 * NANO), b"0"]
        store.journal.replay()  # The maker of a key may well be later than the one that revoked it.
        await (fresh := ClientKeys(store, CONFIG)).refresh()
        assert {key.name: key.has_ended for key in fresh.all()} == {"old": True, "new": False}


async def test_two_workers_change_a_prefix_once_and_then_agree(redis):
    async with contextlib.AsyncExitStack() as stack:
        bench = Bench(stack, redis.url)
        await bench.start()
        await stack.enter_async_context(background(bench.store.watch()))
        workers = [bench.worker('[compression]\nlevel = "safe"') for _ in range(2)]
        talk = Talk()
        async with lost(redis, bench.store, fail_over=partial(redis.hand_over, 0.5)):
            await bench.send(talk.use_tool(), worker=workers[0])
        talk.tools.reverse()
        for worker in workers[::-1] * 3:
            await bench.send(talk.use_tool(), worker=worker)

    calls = bench.anthropic.calls
    assert list(map(extends, calls[1:], calls)) == [False, True, True, True, True, True]


async def test_a_listener_leaves_a_primary_that_does_not_know_it_was_replaced(redis):
    async with watched(redis.url) as store:
        listener = store.link()
        await listener.ask("SUBSCRIBE", "news")
        old = redis.primary
        roles = []
        listener.on_lost = lambda: roles.append(old.client.role()[0])

        async with lost(redis, store, fail_over=partial(redis.hand_over, 2)):
            pass

        assert roles == ["master"]
