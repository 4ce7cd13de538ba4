"""Holds on a budget, when a worker or Redis fails between the hold and its settling."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from shared.config.settings import Config
from shared.dialects.errors import Refusal
from shared.redis.store import Store
from tests.trust.client import until
from workers.state import budgets

pytestmark = pytest.mark.real_redis


@pytest.fixture
async def team(redis_url, monkeypatch):
    """A tenant with $1. A call is given as its worst-case price."""
    monkeypatch.setattr(budgets, "_worst_case", lambda dollars, _: dollars)
    store, config = Store(redis_url), Config(tenants={"t": {"budget_usd": 1}}, limits={"reply_seconds": 0.1})
    book = budgets.Budgets(config, store, time.time)

    async def refusal(dollars):
        try:
            book.settle(await book.hold("t", dollars), 0)
        except Refusal as refused:
            return refused.message
        return ""

    yield SimpleNamespace(store=store, book=book, refusal=refusal)
    await store.close()


async def test_a_dead_workers_hold_comes_to_count_as_spent(team):
    async def is_spent():
        return "has less left" in await team.refusal(0.5)

    await team.book.hold("t", 0.6)

    assert "calls in flight" in await team.refusal(0.5)
    await until(is_spent)
    assert not await team.refusal(0.4)


async def test_a_call_is_charged_once_even_on_a_full_redis(team):
    hold = await team.book.hold("t", 0.9)
    team.store.tell("CONFIG", "SET", "maxmemory", 1)
    team.book.settle(hold, 0.25)
    team.book.settle(hold, 0.25)
    await team.store.ask("CONFIG", "SET", "maxmemory", 0)

    assert not await team.refusal(0.75)
    assert await team.refusal(0.76)


async def test_a_charge_outlasts_a_broken_connection(team):
    async def is_settled():
        return not await team.refusal(0.75)

    hold = await team.book.hold("t", 0.9)
    await team.store.client.client_kill_filter(_id=await team.store.ask("CLIENT", "ID"))
    team.book.settle(hold, 0.25)
    await asyncio.sleep(0.1)

    await until(is_settled)
    assert await team.refusal(0.76)


async def test_a_call_cancelled_while_it_takes_its_hold_gives_it_back(team):
    assert not await team.refusal(1)
    taking = asyncio.create_task(team.book.hold("t", 0.9))
    await asyncio.sleep(0)
    taking.cancel()
    await asyncio.wait([taking])

    assert not await team.refusal(1)
