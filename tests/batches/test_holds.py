"""A batch item's hold on a budget is released by its result, so it must be stored."""

from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

from redis.exceptions import RedisError

from workers.batches import sorter
from workers.spending.budgets import Hold


async def test_a_hold_is_stored_though_redis_is_away_for_a_moment(monkeypatch):
    hold = Hold("account", 5, "id")
    stored = {}
    faults = [RedisError()]

    async def put(part, number, value):
        if faults:
            raise faults.pop()
        stored[part, number] = value

    run = Mock(state=SimpleNamespace(has=AsyncMock(return_value=False), put=put))
    run.runtime.budgets.hold = AsyncMock(return_value=hold)
    monkeypatch.setattr(sorter, "worst_case", AsyncMock())

    await sorter.ItemSorter(run, Mock())._hold(Mock(number=7), Mock(), Mock())

    assert stored == {("holds", 7): hold}
