"""What one tenant stores does not change what another's questions cost, nor their answers."""

from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
from sqlalchemy import event

from shared.config.usage import Usage
from shared.usage.fields import Selection
from shared.usage.record import Miss
from shared.usage.sql import engine, read, write
from tests.usage.conftest import DAY, record
from tests.usage.test_database import connected

NOON = datetime(2026, 3, 10, 12, tzinfo=UTC)
DAYS = [NOON.date() - timedelta(ago) for ago in (3, 1, 0)]  # With a gap, as when Redis has lost some.
GROUPS = ("tag:job", "day", "session", "hour,model", "conversation,tag:job")
QUESTIONS = {
    **{groups: partial(read.table, groups=groups.split(","), limit=3) for groups in GROUPS},
    "calls": partial(read.latest_calls, limit=20, offset=1),
    "misses": partial(read.dearest_misses, limit=3),
    "advice": partial(read.findings, whom=["tenant"]),
    "tags": read.tag_names,
}
FILTERS = ({}, {"tag:repo": "api", "model": "sonnet"}, {"session": "0"})


def store(connection, tenant, numbers):
    calls = [
        record(
            tenant=tenant,
            at=NOON.timestamp() - number % 5 * DAY + number,
            session=str(number % 2),
            conversation=f"{tenant}-{number}",
            tags={"repo": "api", "job": str(number)},
            cost_usd=number + 1,
            miss=Miss("system-changed", "", 5, number + 1),
        )
        for number in numbers
    ]
    write.add(connection, calls, Usage(timezone="UTC"))


def answers(connection, filters):
    return {name: question(connection, Selection(DAYS, filters)) for name, question in QUESTIONS.items()}


def steps(connection, filters):
    """Of SQLite's virtual machine, by question."""
    counted = {}
    for name, question in QUESTIONS.items():
        taken = []
        connection.connection.driver_connection.set_progress_handler(partial(taken.append, None), 1)
        question(connection, Selection(DAYS, filters))
        counted[name] = len(taken)
    connection.connection.driver_connection.set_progress_handler(None, 0)
    return counted


def test_a_small_tenants_questions_take_no_more_work_beside_a_large_tenant(sqlite_url):
    with connected(sqlite_url) as connection:
        engine.upgrade(connection)
        store(connection, "bob", range(10))
        alone = [steps(connection, {"tenant": "bob"} | more) for more in FILTERS]
        store(connection, "ada", range(400))

        for more, expected in zip(FILTERS, alone, strict=True):
            assert steps(connection, {"tenant": "bob"} | more) == pytest.approx(expected, rel=0.2), more


def test_postgres_reads_none_of_a_large_tenants_calls_for_a_small_one(postgres):
    read_so_far = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'kedge_calls'"
    with connected(postgres.empty_database()) as connection:
        engine.migrate(connection)
        calls = [record(tenant="ada", model=str(number % 20), at=NOON.timestamp()) for number in range(200)]
        write.add(connection, calls, Usage(timezone="UTC"))
        store(connection, "bob", range(25))
        connection.exec_driver_sql("ANALYZE kedge_calls, kedge_labels")
        before = connection.exec_driver_sql(read_so_far).scalar()

        assert len(read.latest_calls(connection, Selection(DAYS, {"tenant": "bob"}), 20, 0)) == 15
        assert connection.exec_driver_sql(read_so_far).scalar() - before < len(calls)


@pytest.mark.parametrize("filters", [{"tenant": "ada"}, {"model": "sonnet"}])
def test_the_latest_of_many_calls_are_found_without_sorting_them_all(sqlite_url, monkeypatch, filters):
    monkeypatch.setattr(read, "FEW_ROWS", 50)
    calls = [record(tenant="ada", at=NOON.timestamp() + number) for number in range(600)]
    with connected(sqlite_url) as connection:
        engine.upgrade(connection)
        write.add(connection, calls, Usage(timezone="UTC"))

        assert steps(connection, filters)["calls"] < 2 * len(calls)


@pytest.mark.parametrize("make", [engine.migrate, engine.upgrade])
def test_a_question_about_all_tenants_fetches_no_row_by_its_label(sqlite_url, make):
    plans = []
    with connected(sqlite_url) as connection:
        make(connection)

        @event.listens_for(connection, "before_cursor_execute")
        def explain(_, cursor, statement, values, *__):
            plans.extend(row[3] for row in cursor.execute(f"EXPLAIN QUERY PLAN {statement}", values))

        month = [NOON.date() - timedelta(ago) for ago in range(30)]
        for question in QUESTIONS.values():
            question(connection, Selection(month, {"model": "sonnet"}))

    assert plans
    assert [plan for plan in plans if "_label (" in plan] == []


def test_a_tenant_gets_the_same_answers_whether_its_rows_are_few_or_many(database_url, monkeypatch):
    with connected(database_url) as connection:
        engine.migrate(connection)
        for tenant in ("ada", "bob"):
            store(connection, tenant, range(10))
        as_few = [answers(connection, {"tenant": "bob"} | more) for more in FILTERS]
        monkeypatch.setattr(read, "FEW_ROWS", 0)

        assert [answers(connection, {"tenant": "bob"} | more) for more in FILTERS] == as_few
        assert all(as_few[0].values())
