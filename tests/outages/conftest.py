import contextlib

import pytest

from shared.redis import presence
from shared.redis.store import Store
from shared.server.role import background
from tests.gateway.conftest import bench as bench
from workers.spending import meter


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(presence, "LOOK_SECONDS", 0.02)
    monkeypatch.setattr(meter, "BEAT_SECONDS", 0.02)
    monkeypatch.setattr("shared.redis.store.WATCH_SECONDS", 0.02)
    monkeypatch.setattr("shared.redis.store.SENTINEL_LOOK_SECONDS", 0.1)


@pytest.fixture
async def store(redis_url):
    async with contextlib.AsyncExitStack() as stack:
        store = Store(redis_url)
        stack.push_async_callback(store.close)
        yield store


@contextlib.asynccontextmanager
async def watched(url):
    """A store as a running process has it."""
    store = Store(url)
    try:
        async with background(store.watch()):
            yield store
    finally:
        await store.close()


@contextlib.asynccontextmanager
async def full(store):
    await store.ask("CONFIG", "SET", "maxmemory", 1)
    try:
        yield
    finally:
        await store.ask("CONFIG", "SET", "maxmemory", 0)
