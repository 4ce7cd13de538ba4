"""Holds on a budget, when a worker or Redis fails between the hold and its settling."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from shared.config.settings import Config
from shared.dialects.errors import Refusal
from shared.queue.protocol import Envelope
from shared.redis.store import Store
from shared.server.role import background
from shared.usage.record import Tokens
from tests.trust.client import until
from workers.spending import budgets

pytestmark = pytest.mark.real_redis


@pytest.fixture
async def team(redis_url):
    """A tenant with $1. A call is given as its worst-case price."""
    store, config = Store(redis_url), Config(tenants={"t": {"budget_usd": 1}}, limits={"reply_seconds": 0.1})
    book = budgets.Budgets(config, store, time.time)

    async def hold(dollars, key_budget=None):
        envelope = Envelope("", "t", "chat", key="key_1", key_budget_usd=key_budget)
        return await book.hold(envelope, SimpleNamespace(cost=lambda _: dollars), Tokens())

    async def refusal(dollars, key_budget=None):
        try:
            book.settle(await hold(dollars, key_budget), 0)
        except Refusal as refused:
            return refused.message
        return ""

    yield SimpleNamespace(store=store, book=book, hold=hold, refusal=refusal)
    await store.close()


async def test_a_dead_workers_hold_comes_to_count_as_spent(team):
    async def is_spent():
        return "has less left" in await team.refusal(0.5)

    await team.hold(0.6)

    assert "calls in flight" in await team.refusal(0.5)
    await until(is_spent)
    assert not await team.refusal(0.4)


async def test_a_call_is_charged_once_even_on_a_full_redis(team):
    hold = await team.hold(0.9)
    team.store.tell("CONFIG", "SET", "maxmemory", 1)
    team.book.settle(hold, 0.25)
    team.book.settle(hold, 0.25)
    await team.store.ask("CONFIG", "SET", "maxmemory", 0)

    assert not await team.refusal(0.75)
    assert await team.refusal(0.76)


async def test_a_charge_outlasts_a_broken_connection(team):
    async def is_settled():
        return not await team.refusal(0.75)

    hold = await team.hold(0.9)
    await team.store.client.client_kill_filter(_id=await team.store.ask("CLIENT", "ID"))
    team.book.settle(hold, 0.25)
    await asyncio.sleep(0.1)

    async with background(team.store.watch()):
        await until(is_settled)
    assert await team.refusal(0.76)


async def test_a_call_cancelled_while_it_takes_its_hold_gives_it_back(team):
    assert not await team.refusal(1)
    taking = asyncio.create_task(team.hold(0.9))
    await asyncio.sleep(0)
    taking.cancel()
    await asyncio.wait([taking])

    assert not await team.refusal(1)


async def test_a_call_is_charged_to_its_key_and_to_its_tenant(team):
    team.book.settle(await team.hold(0.3, key_budget=0.5), 0.3)

    assert "key key_1's $0.5" in await team.refusal(0.21, key_budget=0.5)
    assert not await team.refusal(0.2, key_budget=0.5)
    assert "tenant t's $1" in await team.refusal(0.71, key_budget=5)
    assert not await team.refusal(0.7)  # Neither refusal left anything held.
