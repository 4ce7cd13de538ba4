"""The database as the event loop sees it: each use is one transaction, on a thread, with a time limit."""

import asyncio
import contextlib
import threading
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime
from functools import partial
from typing import TypeVar
from weakref import WeakValueDictionary

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import SQLAlchemyError

from shared.config.usage import Usage
from shared.usage import periods
from shared.usage.advice import Finding
from shared.usage.fields import Selection
from shared.usage.layout import StoredAttempt
from shared.usage.record import Record
from shared.usage.sources import DatabaseDown
from shared.usage.sql import engine, read, write
from shared.usage.totals import Totals

READERS = 4
QUICK_SECONDS = 3  # For a read without which Redis can still answer.

T = TypeVar("T")


class Database:
    """Every method raises `DatabaseDown` for a fault. Slow questions cannot hold up the writer, which has a thread."""

    def __init__(self, url: str) -> None:
        self._engine = engine.open_engine(url)
        self._snapshots = engine.snapshots(self._engine)
        self._writer = ThreadPoolExecutor(1)
        self._readers = ThreadPoolExecutor(READERS)
        self._turns: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()  # By tenant.
        self._migrating = threading.Lock()
        self._is_migrated = False

    async def add(self, records: list[Record], settings: Usage) -> int:
        return await self._write(lambda connection: write.add(connection, records, settings))

    async def forget_a_day(self, settings: Usage) -> bool:
        today = datetime.now(settings.timezone).date()
        calls = periods.latest(settings.database_call_days, today)
        totals = periods.latest(settings.retention_days, today)
        return await self._write(lambda connection: write.forget_a_day(connection, calls.first, totals.first))

    async def table(self, selection: Selection, groups: list[str], limit: int) -> dict[str, Totals]:
        return await self._read(selection, partial(read.table, groups=groups, limit=limit))

    async def total(self, selection: Selection) -> Totals:
        return await self._read(selection, read.total)

    async def requests_by_day(self, selection: Selection, *, is_needed: bool = False) -> dict[date, int]:
        seconds = engine.STATEMENT_SECONDS if is_needed else QUICK_SECONDS
        return await self._read(selection, read.requests_by_day, seconds)

    async def latest_calls(self, selection: Selection, limit: int, offset: int) -> list[StoredAttempt]:
        return await self._read(selection, partial(read.latest_calls, limit=limit, offset=offset))

    async def dearest_misses(self, selection: Selection, limit: int) -> list[StoredAttempt]:
        return await self._read(selection, partial(read.dearest_misses, limit=limit), QUICK_SECONDS)

    async def findings(self, selection: Selection, whom: Sequence[str]) -> list[Finding]:
        return await self._read(selection, partial(read.findings, whom=whom))

    async def tag_names(self, selection: Selection) -> list[str]:
        return await self._read(selection, read.tag_names, QUICK_SECONDS)

    def close(self) -> None:
        for threads in (self._writer, self._readers):
            threads.shutdown(wait=False, cancel_futures=True)
        self._engine.dispose()

    async def _write(self, work: Callable[[Connection], T]) -> T:
        async with _within(engine.STATEMENT_SECONDS):
            return await asyncio.wrap_future(self._writer.submit(self._transact, self._engine, work))

    async def _read(
        self,
        selection: Selection,
        query: Callable[[Connection, Selection], T],
        seconds: float = engine.STATEMENT_SECONDS,
    ) -> T:
        """A tenant leaves one reader to the others. A query is stopped when the wait for it runs out."""
        deadline = time.monotonic() + seconds

        def work(connection: Connection) -> T:
            with engine.until(connection, deadline):
                return query(connection, selection)

        turns = self._turns.setdefault(selection.scope, asyncio.Semaphore(READERS - 1))
        loop = asyncio.get_running_loop()
        async with _within(seconds):
            await turns.acquire()
            running = self._readers.submit(self._transact, self._snapshots, work)
            running.add_done_callback(lambda _: loop.is_closed() or loop.call_soon_threadsafe(turns.release))
            return await asyncio.wrap_future(running)

    def _transact(self, on: Engine, work: Callable[[Connection], T]) -> T:
        with self._migrating:
            if not self._is_migrated:
                with self._engine.begin() as connection:
                    engine.migrate(connection)
                self._is_migrated = True
        with on.begin() as connection:
            return work(connection)


@contextlib.asynccontextmanager
async def _within(seconds: float) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise DatabaseDown(f"no answer in {seconds:g} s") from None
    except (SQLAlchemyError, OSError) as fault:
        raise DatabaseDown(str(fault).partition("\n")[0][:300]) from None
