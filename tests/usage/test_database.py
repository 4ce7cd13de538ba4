"""Each record reaches the database once, whatever fails."""

import asyncio
import contextlib
import inspect
import socket
import subprocess
import sys
import threading
import time
import tomllib
from types import SimpleNamespace

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from pydantic import ValidationError
from sqlalchemy import func, select, text

from shared.config.usage import Usage
from shared.redis import keys
from shared.server.role import background
from shared.usage import layout, remote
from shared.usage.fields import Selection
from shared.usage.record import Miss, Tokens
from shared.usage.sources import DatabaseDown
from shared.usage.sql import engine, read, schema
from shared.usage.sql.database import Database
from tests.fleet import ROOT, Fleet, lone_redis
from tests.upgrade import dump
from tests.upgrade.test_upgrade import known_part
from tests.upgrade.visit import HEADERS
from tests.usage.conftest import DAY, open_site, record


@contextlib.contextmanager
def connected(url):
    opened = engine.open_engine(url)
    with opened.begin() as connection:
        yield connection
    opened.dispose()


@pytest.mark.parametrize("first", [engine.migrate, engine.upgrade])
def test_the_migrations_make_the_schema_and_leave_a_later_one_alone(database_url, first):
    with connected(database_url) as connection:
        first(connection)
        engine.upgrade(connection)
        context = MigrationContext.configure(connection, opts={"version_table": engine.VERSION_TABLE})
        assert compare_metadata(context, schema.metadata) == []

        connection.execute(text("UPDATE kedge_version SET version_num = '99'"))
        engine.migrate(connection)


def test_a_migration_may_take_longer_than_postgres_allows_a_question(postgres):
    with connected(postgres.empty_database()) as connection:
        engine.upgrade(connection)

        assert connection.scalar(text("SHOW statement_timeout")) == "0"


async def test_one_tenants_slow_questions_hold_up_no_other(sqlite_url, monkeypatch):
    may_end = threading.Event()
    monkeypatch.setattr(read, "total", lambda *_: may_end.wait(20))
    with contextlib.closing(Database(sqlite_url)) as database:
        greedy = [asyncio.create_task(database.total(Selection([], {"tenant": "greedy"}))) for _ in range(20)]
        await asyncio.sleep(0)
        try:
            assert await database.tag_names(Selection([], {"tenant": "modest"})) == []
        finally:
            may_end.set()
        assert all(await asyncio.gather(*greedy))


@pytest.mark.parametrize(("statements", "rows"), [(1, 10**8), (10**5, 1000)])
async def test_a_query_that_nobody_waits_for_gives_up_its_reader(database_url, monkeypatch, statements, rows):
    counting = text(
        f"WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n < {rows}) SELECT max(n) FROM c"
    )
    ended = []

    def slow(connection, _):
        ended.append(sum(connection.scalar(counting) for _ in range(statements)))

    monkeypatch.setattr("shared.usage.sql.database.READERS", 2)  # One for each tenant.
    monkeypatch.setattr("shared.usage.sql.database.QUICK_SECONDS", 0.05)
    monkeypatch.setattr(read, "tag_names", slow)
    selection = Selection([], {"tenant": "ada"})
    with contextlib.closing(Database(database_url)) as database:
        await database.total(selection)
        with pytest.raises(DatabaseDown):
            await database.tag_names(selection)

        assert (await database.total(selection)).requests == 0
        assert not ended


async def test_a_record_that_two_writers_offer_again_and_again_counts_once(stored, database_url):
    records = [record(session="s") for _ in range(30)]
    await stored.count(*records[:10])
    with contextlib.closing(Database(database_url)) as other:
        added = await asyncio.gather(*(each.add(records, stored.settings) for each in (stored.database, other) * 2))

    assert sum(added) == 20
    for group in ("key", "session", "hour,model", "conversation,model"):
        assert (await stored.json(group_by=group))["total"]["requests"] == 30


async def test_a_database_that_is_down_loses_nothing_and_redis_still_answers(redis_url, postgres):
    async with open_site(redis_url, usage={"database_url": postgres.empty_database()}) as site:
        await site.count(record(session="a"))
        postgres.stop()
        try:
            with pytest.raises(DatabaseDown):
                await site.count(record(session="b", miss=Miss("expired", "", 5, 0.1)))
            summary = await site.json(group_by="model")
            assert (summary["total"]["requests"], summary["database"]) == (2, "down")
            assert len((await site.json("calls", conversation="talk"))["rows"]) == 2
            assert len((await site.json("misses"))["rows"]) == 1
            assert (await site.get(group_by="session")).status == 503
        finally:
            postgres.start()
        await site.count()

        assert await site.requests(group_by="session") == {"a": 1, "b": 1}
        assert await site.redis.xlen(keys.UNSTORED) == 0


async def test_no_record_can_block_those_behind_it(stored):
    odd = {
        "model": "a\0b",
        "session": "é" * 5000,
        "tags": {"x": "'; --\0"},
        "miss": Miss("tools-changed", "\0", 1, 1e30),
    }
    huge = [record(tokens=Tokens(input=2**63 - 1), cost_usd=1e30) for _ in range(3)]
    await stored.count(record(**odd), *huge, record(keep_warm_usd=float("nan")), record())

    assert (await stored.json(group_by="session,tag:x"))["total"]["requests"] == 5
    assert (await stored.json(**{"tag:x": "'; --\0", "model": "a\0b"}))["total"]["requests"] == 1


async def test_days_past_retention_are_dropped(stored, database_url):
    old = {"tags": {"user": "gone"}, "miss": Miss("system-changed", "", 1, 1.0)}
    await stored.count(record(at=time.time() - 5 * DAY, **old), record(at=time.time() - 2 * DAY), record())
    while await stored.database.forget_a_day(Usage(timezone=stored.settings.timezone, retention_days=3, call_days=1)):
        pass

    with connected(database_url) as connection:
        left = {
            table: connection.scalar(select(func.count()).select_from(table))
            for table in schema.metadata.tables.values()
        }
    assert left == dict.fromkeys(schema.GRAINS, 2) | {
        schema.calls: 1,
        schema.labels: 1,
        schema.tags: 0,
        schema.savings: 0,
    }


async def test_what_was_counted_before_the_database_keeps_its_totals(site, redis_url, sqlite_url):
    await site.count(record(), record(at=time.time() - DAY))
    async with open_site(redis_url, usage={"database_url": sqlite_url}) as upgraded:
        await upgraded.count(record(tags={"user": "ann"}))

        for group in (*layout.GROUPS, "day,model", "hour,conversation"):
            assert (await upgraded.json(period="7d", group_by=group))["total"]["cost_usd"] == 0.3
        assert await upgraded.requests(period="7d", group_by="tag:user") == {"(before the database)": 2, "ann": 1}
        assert (await upgraded.json(period="7d", model="sonnet"))["unlabelled_requests"] == 2
        assert [row["number"] for row in (await upgraded.json("calls", conversation="talk"))["rows"]] == [1, 2, 3]


async def test_what_an_earlier_database_held_keeps_its_totals(redis_url, sqlite_url, postgres):
    async with open_site(redis_url, usage={"database_url": sqlite_url}) as first:
        await first.count(record(session="a"), record(session="a", at=time.time() - DAY))
    async with open_site(redis_url, usage={"database_url": postgres.empty_database()}) as moved:
        await moved.count(record(session="b"))

        assert await moved.requests(period="7d", group_by="session") == {"(before the database)": 2, "b": 1}
        assert (await moved.json(period="7d", session="a"))["unlabelled_requests"] == 2


async def test_a_record_that_waits_for_the_database_is_not_taken_for_an_earlier_one(local):
    await local.count(record(session="a"))
    await local.put(record(session="b"))
    await local.aggregator.step()

    assert await local.requests(group_by="session") == {"a": 1}


def test_an_aggregator_stops_while_its_database_is_frozen():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(30)
        url = f"postgresql://kedge@127.0.0.1:{silent.getsockname()[1]}/usage?connect_timeout=600"
        with Fleet(edges=0, workers=0, env={"KEDGE_DATABASE_URL": url}) as fleet, silent.accept()[0]:
            [aggregator] = fleet.aggregators
            aggregator.process.terminate()

            assert aggregator.process.wait(15) == 0


async def test_usage_outlives_a_redis_that_forgets(sqlite_url):
    async with (
        lone_redis(volatile=True) as fleet,
        open_site(fleet.redis_url, usage={"database_url": sqlite_url}) as site,
    ):
        await site.count(record(at=time.time() - DAY, miss=Miss("expired", "", 5, 0.1)), record())
        await site.redis.flushall()
        await site.count(record())

        for group in layout.GROUPS:
            assert (await site.json(period="7d", group_by=group))["total"]["requests"] == 3
        assert len((await site.json("misses", period="7d"))["rows"]) == 1


async def test_with_only_redis_a_question_for_the_database_says_what_to_set(site):
    await site.count(record())

    for route, query in (("summary", {"group_by": "session"}), ("misses", {"model": "x"}), ("advice", {})):
        response = await site.get(route, **query)
        assert response.status == 400
        assert "usage.database_url" in await response.text()
    assert not await site.redis.exists(keys.UNSTORED)
    assert [row["field"] for row in (await site.json("fields"))["rows"]] == list(layout.GROUPS)


async def test_an_edge_without_the_file_is_answered_by_the_aggregator_that_has_it(tmp_path):
    fleet = Fleet(edges=0, workers=0, env={"KEDGE_DATA_DIR": str(tmp_path)})
    async with fleet, open_site(fleet.redis_url) as edge, asyncio.timeout(30):
        await edge.put(record(session="s"))
        while '"key":"s"' not in await (await edge.get(period="7d", group_by="session")).text():
            await asyncio.sleep(0.05)

    assert (tmp_path / "usage.sqlite").stat().st_mode & 0o777 == 0o600


def test_no_role_loads_the_sql_library_until_it_has_a_database():
    code = "import sys, edge.app, workers.worker, workers.aggregator; sys.exit('sqlalchemy' in sys.modules)"
    assert subprocess.call([sys.executable, "-c", code], cwd=ROOT) == 0


@pytest.mark.parametrize(
    "url", ["mysql://me:secret@db/x", "usage.db", "sqlite:///:memory:", "postgres://me:secret@db:x/"]
)
def test_a_wrong_url_is_refused_without_being_shown(url):
    with pytest.raises(ValidationError, match=r"usage\.database_url") as raised:
        Usage(database_url=url)
    assert "secret" not in str(raised.value)


@pytest.mark.real_redis
@pytest.mark.parametrize("release", dump.formats())
async def test_a_released_redis_gives_the_same_reports_beside_a_new_database(redis_url, sqlite_url, release):
    released = dump.Dump(release)
    move = dump.Move(released.facts, released.facts["provider_url"])
    with dump.connect(redis_url) as client:
        dump.load(client, released.keys, move)
    config = tomllib.loads(released.config)
    usage = {"timezone": "UTC", "call_days": 7} | config.get("usage", {}) | {"database_url": sqlite_url}
    async with open_site(redis_url, tenants=config["tenants"], usage=usage) as site:
        await site.count()

        for path, expected in move.report(released.facts["reports"]).items():
            found = await (await site.client.get(path, headers=HEADERS)).json()
            assert known_part(found, expected) == expected, path
            if "group_by" in path:
                crossed = await (await site.client.get(f"{path},session", headers=HEADERS)).json()
                assert crossed["total"] == found["total"], path


async def test_a_frozen_aggregator_leaves_the_answer_to_redis(site, monkeypatch):
    monkeypatch.setattr(remote, "HEARD_SECONDS", 0.05)
    await site.count(record())
    async with site.redis.pubsub() as frozen:
        await frozen.subscribe(keys.QUESTIONS)

        assert await site.requests() == {"with-tools": 1}


@pytest.mark.real_redis
async def test_answering_stops_at_whatever_moment_it_is_told_to(site, monkeypatch):
    monkeypatch.setattr("shared.server.role.CANCEL_AGAIN_SECONDS", 0.05)
    for turns in range(30):
        serving = remote.serve(SimpleNamespace(redis=site.redis), site.settings)
        async with asyncio.timeout(10), background(serving):
            for _ in range(turns):
                await asyncio.sleep(0)

        assert inspect.getcoroutinestate(serving) == inspect.CORO_CLOSED
