"""Connecting, and all else in which SQLite and Postgres differ."""

import contextlib
import importlib
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, inspect, make_url, text
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from shared.config.usage import SQLITE
from shared.usage.sql import schema

STATEMENT_SECONDS = 30
STEPS_BETWEEN_CHECKS = 1_000_000  # Of a SQLite query. Each look at the clock waits for the GIL.
VERSION_TABLE = "kedge_version"
POSTGRES_DEFAULTS = {"connect_timeout": "5", "tcp_user_timeout": "10000", "keepalives_idle": "10"}


def open_engine(url: str) -> Engine:
    """It connects only when it is used."""
    return _sqlite(Path(url.removeprefix(SQLITE)).expanduser()) if url.startswith(SQLITE) else _postgres(url)


def snapshots(engine: Engine) -> Engine:
    """The same engine, where all the reads of a transaction see one state. In SQLite they always do."""
    return engine if engine.name == "sqlite" else engine.execution_options(isolation_level="REPEATABLE READ")


@contextlib.contextmanager
def until(connection: Connection, deadline: float) -> Iterator[None]:
    """Stop the transaction's queries at a time of the monotonic clock.

    Postgres gives each statement what was left at the start, so a late one can overrun by that much.
    """

    @event.listens_for(connection, "before_cursor_execute")
    def refuse_if_late(*_: object) -> None:
        if time.monotonic() >= deadline:
            raise TimeoutError

    driver = connection.connection.driver_connection
    if isinstance(driver, sqlite3.Connection):
        driver.set_progress_handler(lambda: time.monotonic() >= deadline, STEPS_BETWEEN_CHECKS)
        try:
            yield
        finally:
            driver.set_progress_handler(None, 0)
    else:
        milliseconds = max(1, round(1000 * (deadline - time.monotonic())))
        connection.exec_driver_sql(f"SET LOCAL statement_timeout = {milliseconds}")
        yield


def upsert(connection: Connection, table: Table) -> Any:
    """An INSERT that can say what to do on a conflict, which each dialect has its own class for."""
    return importlib.import_module(f"sqlalchemy.dialects.{connection.dialect.name}").insert(table)


class Among(FunctionElement[Any]):
    """A column IN a subquery. Postgres gets an array, as it may turn an IN into a join that reads every row."""

    inherit_cache = True


@compiles(Among)
def _among(among: Among, compiler: SQLCompiler, **options: Any) -> str:
    column, query = (compiler.process(part, **options) for part in among.clauses)
    return f"{column} IN {query}" if compiler.dialect.name == "sqlite" else f"{column} = ANY (ARRAY{query})"


def avoid_scans(connection: Connection, is_avoided: bool) -> None:
    """Postgres expects each label to have the average number of rows, and would scan a table for a few of them."""
    if connection.dialect.name != "sqlite":
        connection.exec_driver_sql(f"SET LOCAL enable_seqscan = {'off' if is_avoided else 'DEFAULT'}")


def migrate(connection: Connection) -> None:
    """A later release only adds to the tables, so a database that it has migrated is used as it is."""
    if not inspect(connection).has_table(VERSION_TABLE):
        schema.metadata.create_all(connection)
        connection.execute(text(f"CREATE TABLE {VERSION_TABLE} (version_num VARCHAR(32) NOT NULL PRIMARY KEY)"))
        connection.execute(text(f"INSERT INTO {VERSION_TABLE} VALUES ('{schema.REVISION}')"))
    elif int(connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}")) or 0) < schema.REVISION:
        upgrade(connection)


def upgrade(connection: Connection) -> None:
    from alembic import command, config  # It takes 14 MB, and only an older release's database needs it.

    if connection.dialect.name != "sqlite":
        connection.exec_driver_sql("SET LOCAL statement_timeout = 0")  # Indexing a large table can take minutes.
    settings = config.Config(attributes={"connection": connection, "version_table": VERSION_TABLE})
    settings.set_main_option("script_location", "shared.usage.sql:migrations")
    command.upgrade(settings, str(schema.REVISION))


def _sqlite(path: Path) -> Engine:
    # Python's own driver would begin no transaction for a read or a migration.
    engine = create_engine(
        URL.create("sqlite", database=str(path)), connect_args={"isolation_level": None}, hide_parameters=True
    )

    @event.listens_for(engine, "do_connect")
    def make_file(*_: object) -> None:
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.touch(mode=0o600)

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.execute("PRAGMA journal_mode = WAL")  # Readers and the writer then never wait for each other.

    event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    return engine


def _postgres(url: str) -> Engine:
    given = make_url(url)
    address = given.set(drivername="postgresql+psycopg", query=POSTGRES_DEFAULTS | dict(given.query))
    engine = create_engine(address, pool_pre_ping=True, hide_parameters=True)
    limit = f"SET LOCAL statement_timeout = '{STATEMENT_SECONDS}s'"
    event.listen(engine, "begin", lambda connection: connection.exec_driver_sql(limit))
    return engine
