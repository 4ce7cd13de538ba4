"""The database as the event loop sees it: each use is one transaction, on a thread, with a time limit."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime
from functools import partial
from typing import TypeVar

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
        return await self._read(partial(read.table, selection=selection, groups=groups, limit=limit))

    async def total(self, selection: Selection) -> Totals:
        return await self._read(partial(read.total, selection=selection))

    async def requests_by_day(self, selection: Selection, *, is_needed: bool = False) -> dict[date, int]:
        seconds = engine.STATEMENT_SECONDS if is_needed else QUICK_SECONDS
        return await self._read(partial(read.requests_by_day, selection=selection), seconds)

    async def latest_calls(self, selection: Selection, limit: int, offset: int) -> list[StoredAttempt]:
        return await self._read(partial(read.latest_calls, selection=selection, limit=limit, offset=offset))

    async def dearest_misses(self, selection: Selection, limit: int) -> list[StoredAttempt]:
        return await self._read(partial(read.dearest_misses, selection=selection, limit=limit), QUICK_SECONDS)

    async def findings(self, selection: Selection, whom: Sequence[str]) -> list[Finding]:
        return await self._read(partial(read.findings, selection=selection, whom=whom))

    async def tag_names(self, selection: Selection) -> list[str]:
        return await self._read(partial(read.tag_names, selection=selection), QUICK_SECONDS)

    def close(self) -> None:
        for threads in (self._writer, self._readers):
            threads.shutdown(wait=False, cancel_futures=True)
        self._engine.dispose()

    async def _write(self, work: Callable[[Connection], T]) -> T:
        return await self._run(self._writer, self._engine, work, engine.STATEMENT_SECONDS)

    async def _read(self, work: Callable[[Connection], T], seconds: float = engine.STATEMENT_SECONDS) -> T:
        return await self._run(self._readers, self._snapshots, work, seconds)

    async def _run(self, threads: ThreadPoolExecutor, on: Engine, work: Callable[[Connection], T], seconds: float) -> T:
        try:
            async with asyncio.timeout(seconds):
                return await asyncio.wrap_future(threads.submit(self._transact, on, work))
        except TimeoutError:
            raise DatabaseDown(f"no answer in {seconds:g} s") from None
        except (SQLAlchemyError, OSError) as fault:
            raise DatabaseDown(str(fault).partition("\n")[0][:300]) from None

    def _transact(self, on: Engine, work: Callable[[Connection], T]) -> T:
        with self._migrating:
            if not self._is_migrated:
                with self._engine.begin() as connection:
                    engine.migrate(connection)
                self._is_migrated = True
        with on.begin() as connection:
            return work(connection)
