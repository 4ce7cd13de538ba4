"""Writes that are sent again, in any order, to a Redis that may refuse them."""

import time
from types import SimpleNamespace

import pytest
from redis.exceptions import RedisError

from shared.batches.records import DAY, Batch, together
from shared.config.settings import Config
from shared.config.tenants import KeyTerms
from shared.queue.protocol import Envelope
from shared.redis import journal
from shared.redis.store import Store
from shared.server.access import key_hash
from shared.server.budgets import NANO
from shared.server.client_keys import ClientKeys
from shared.usage.record import Tokens
from tests.outages.conftest import full
from workers.aggregator import REPEAT_SECONDS
from workers.spending.budgets import Budgets
from workers.state.batches import BatchState

CONFIG = Config(tenants={"t": {"budget_usd": 10}})


@pytest.mark.parametrize(("seconds", "is_sent"), [(400, True), (REPEAT_SECONDS - 60, False)])
async def test_a_write_outlasts_an_outage_while_a_repeat_would_count_once(store, monkeypatch, seconds, is_sent):
    await store.journal.write(("SET", "key", 1))
    store.journal.replay()  # This does not make it younger.
    await store.ask("DEL", "key")
    monkeypatch.setattr(journal, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + seconds))

    store.journal.replay()

    assert await store.ask("EXISTS", "key") == is_sent


@pytest.mark.real_redis
async def test_a_write_that_the_next_primary_refuses_is_offered_again_in_its_order(store):
    await store.journal.write(("MSET", "key", 1, "deleted", 1), ("DEL", "deleted"))
    await store.ask("DEL", "key")
    async with full(store):
        store.journal.replay()

    store.journal.resend()

    assert await store.ask("KEYS", "*") == [b"key"]


async def test_a_revocation_is_heard_though_the_keys_making_is_sent_again_after_it(store, redis_url):
    other = Store(redis_url)
    maker = ClientKeys(store, CONFIG)
    key = await maker.add(KeyTerms(tenant="t", name="leaked"), key_hash("kedge_leaked"), "admin")
    await ClientKeys(other, CONFIG).revoke(key, "admin")
    await other.close()

    store.journal.replay()
    await maker.refresh()

    assert maker.by_id(key.id).has_ended


@pytest.mark.parametrize("cost", [0, 1])
async def test_a_batchs_holds_are_restored_unless_they_have_been_settled(store, redis_url, cost):
    budgets = Budgets(CONFIG, store, time.time)
    target = SimpleNamespace(cost=lambda _: 3)
    holds = [await budgets.hold(Envelope("", "t", "chat"), target, Tokens(), seconds=DAY) for _ in range(2)]
    [account] = holds[0].accounts
    await store.ask("DEL", account)
    other = Store(redis_url)
    Budgets(CONFIG, other, time.time).settle(holds[0], cost)
    await other.close()

    store.journal.replay()
    store.journal.replay()

    assert await store.ask("HGET", account, "held") == b"%d" % (3 * NANO)
    budgets.settle(holds[1], 2)
    assert await store.ask("HMGET", account, "spent", "held") == [b"%d" % ((cost + 2) * NANO), b"0"]


async def test_an_items_result_and_the_settling_of_its_hold_are_one_step_that_counts_once(store, monkeypatch):
    monkeypatch.setattr(Store, "is_settled", True)
    now = time.time()
    batch = Batch(id="b", tenant="t", dialect_name="chat", created_at=now, expires_at=now, kept_until=int(now + DAY))
    await together(store, batch.saving("b"))
    state = BatchState(store, batch)
    target = SimpleNamespace(cost=lambda _: 3)
    hold = await Budgets(CONFIG, store, time.time).hold(Envelope("", "t", "chat"), target, Tokens(), seconds=DAY)
    await state.put("holds", 0, hold)

    async with full(store):
        with pytest.raises(RedisError):
            await state.finish(0, "output", b"{}\n", 2, {"succeeded": 1})
    for _ in range(2):
        await state.finish(0, "output", b"{}\n", 2, {"succeeded": 1})
        assert await store.ask("HMGET", *hold.accounts, "spent", "held") == [b"%d" % (2 * NANO), b"0"]
    store.journal.replay()

    assert await store.ask("HMGET", *hold.accounts, "spent", "held") == [b"%d" % (2 * NANO), b"0"]
    assert (await Batch.find(store, "t", "b")).succeeded == 1
