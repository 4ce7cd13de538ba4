"""A usage database of an earlier revision opens whole."""

from sqlalchemy import select

from shared.usage.sql import engine, schema
from tests.usage.conftest import database_url, postgres, sqlite_url  # noqa: F401
from tests.usage.test_database import connected
from tests.usage.test_neighbours import answers, store


def rows(connection):
    return {name: set(connection.execute(select(table))) for name, table in schema.metadata.tables.items()}


def test_calls_stored_before_the_indexes_by_tenant_are_found_through_them(database_url, monkeypatch):  # noqa: F811
    with connected(database_url) as connection, monkeypatch.context() as earlier:
        earlier.setattr(schema, "REVISION", 2)
        engine.upgrade(connection)
        store(connection, "bob", range(10))
        stored = rows(connection)
        expected = answers(connection, {})

    with connected(database_url) as connection:
        engine.migrate(connection)

        assert connection.exec_driver_sql("SELECT version_num FROM kedge_version").scalar() == str(schema.REVISION)
        assert rows(connection) == stored
        assert answers(connection, {"tenant": "bob"}) == expected
