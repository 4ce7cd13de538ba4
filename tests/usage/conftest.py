"""The usage API and the dashboard on a real Redis, with an aggregator that each test steps by hand."""

import asyncio
import contextlib
import itertools
import time
from datetime import UTC, datetime

import msgspec
import pytest
from aiohttp.test_utils import TestClient, TestServer

from edge import dashboard
from edge.admin import Admin
from edge.survey import Survey
from shared.config.settings import Config
from shared.queue.pubsub import PubSub
from shared.redis import keys
from shared.redis.store import Store
from shared.server import access
from shared.server.role import Launch, Process, background
from shared.usage import remote, routes
from shared.usage.record import STREAM_FIELD, Record, Tokens
from shared.usage.sources import Sources
from shared.usage.sql.database import Database
from shared.usage.sql.keeper import Keeper
from tests.usage.postgres import Postgres
from workers.aggregator import Aggregator

DAY = 86400
TENANTS = {
    "red": {"keys": [access.key_hash("kedge_red")]},
    "blue": {"keys": [access.key_hash("kedge_blue")]},
    "ops": {"keys": [access.key_hash("kedge_ops")], "admin": True},
}
_numbers = itertools.count()


def record(**changes):
    number = next(_numbers)
    usual = {
        "id": f"attempt-{number}",
        "request_id": f"kedge-{number}",
        "at": time.time(),
        "tenant": "default",
        "conversation": "talk",
        "dialect": "messages",
        "shape": "with-tools",
        "tool_count": 3,
        "model": "sonnet",
        "provider": "anthropic",
        "target_model": "claude-sonnet",
        "outcome": "ok",
        "status": 200,
        "tokens": Tokens(input=10, cache_read=70, cache_write=20, output=5),
        "cost_usd": 0.1,
        "baseline_usd": 0.3,
    }
    return Record(**usual | changes)


def entry(item):
    return {STREAM_FIELD: item if isinstance(item, bytes) else msgspec.msgpack.encode(item)}


class Site:
    def __init__(self, store, config, client):
        self.store, self.redis, self.client = store, store.client, client
        self.settings = config.usage
        self.aggregator = Aggregator(store, config.usage)
        self.database = None
        self.url = str(client.make_url("")).rstrip("/")

    async def put(self, *items):
        pipeline = self.redis.pipeline(transaction=False)
        for item in items:
            pipeline.xadd(keys.USAGE, entry(item))
        await pipeline.execute()

    async def count(self, *items):
        await self.put(*items)
        while await self.aggregator.step():
            pass
        while self.database and await Keeper(self.store, self.database, self.settings).step():
            pass

    async def get(self, route="summary", key=None, where=None, **query):
        query |= where or {}
        return await self.client.get(f"/v1/usage/{route}", params=query, headers={"x-api-key": key} if key else {})

    async def json(self, route="summary", key=None, **query):
        response = await self.get(route, key, **query)
        assert response.status == 200, await response.text()
        return await response.json()

    async def rows(self, **query):
        rows = (await self.json(**query))["rows"]
        return {tuple(row["key"]) if isinstance(row["key"], list) else row["key"]: row for row in rows}

    async def requests(self, **query):
        return {key: row["requests"] for key, row in (await self.rows(**query)).items()}


@contextlib.asynccontextmanager
async def open_site(url, **config):
    # Around noon, so that no test runs across midnight. The sign of these zones is the reverse of their offset.
    usage = {"timezone": f"Etc/GMT{datetime.now(UTC).hour - 12:+}"} | config.get("usage", {})
    config, store = Config.model_validate(config | {"usage": usage}), Store(url)
    process = Process(config, Launch(url), store, PubSub(store, "edge"), asyncio.Event())
    app = access.application(process)
    routes.add_routes(app, process)
    app.add_routes(Admin(process, Survey(process.pubsub)).routes())
    dashboard.add_routes(app)
    async with TestClient(TestServer(app)) as client, contextlib.AsyncExitStack() as stack:
        site = Site(store, config, client)
        site.keys = process.keys
        if config.usage.database:
            site.database = stack.enter_context(contextlib.closing(Database(config.usage.database)))
            await stack.enter_async_context(
                background(remote.serve(Sources(store.client, process.keys, site.database), config.usage))
            )
        yield site
    await store.close()


@pytest.fixture
async def site(redis_url):
    async with open_site(redis_url) as opened:
        yield opened


@pytest.fixture
async def team(redis_url):
    async with open_site(redis_url, tenants=TENANTS) as opened:
        yield opened


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/usage.sqlite"


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, sqlite_url):
    return sqlite_url if request.param == "sqlite" else request.getfixturevalue("postgres").empty_database()


@pytest.fixture
async def stored(redis_url, database_url):
    """A site with each kind of database."""
    async with open_site(redis_url, usage={"database_url": database_url}) as opened:
        yield opened


@pytest.fixture
async def local(redis_url, sqlite_url):
    """A site with SQLite, for what does not depend on the kind of database."""
    async with open_site(redis_url, usage={"database_url": sqlite_url}) as opened:
        yield opened
