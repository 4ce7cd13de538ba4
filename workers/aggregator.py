"""The aggregator: moves records from the usage stream into the rollups, each exactly once.

It claims nothing. It reads the head of the stream and the rows that those records touch, and then one script deletes
the entries and writes the new rows, unless another aggregator has committed since the read. So a kill leaves nothing
half done and nothing to take over. Where there is a database, the same script queues the records for it.
"""

import asyncio
import contextlib
import secrets
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

import msgspec
import prometheus_client
import structlog
from aiohttp import web
from redis.exceptions import RedisError

from shared.config.usage import Usage
from shared.redis import keys
from shared.redis.guarded import as_arguments, guarded_by
from shared.redis.link import Command, hash_of
from shared.redis.store import Store
from shared.server import access, role
from shared.usage import record, remote, routes
from shared.usage.rollup import Rollup, RollupEntry, entry_of
from shared.usage.sources import Sources
from workers.spending import reaper

BATCH = 1000  # Lua unpacks at most 8,000 arguments, and a command takes up to two for a record.
PAUSE_SECONDS = 0.2
REPEAT_SECONDS = 600  # Copies of a record that reach the stream this close together count once.
REWIND_SECONDS = 30
UNREADABLE_KEPT = 100

RECORDS = prometheus_client.Counter("kedge_usage_records", "Entries taken off the usage stream.", ["result"])
BACKLOG = prometheus_client.Gauge("kedge_usage_backlog", "Entries that wait on the usage stream.")
log = structlog.get_logger()

# ARGV: the revision that was read, then commands. The first command must be the XDEL: a full Redis allows it,
# and refuses nothing more to a script that has begun to write.
COMMIT = guarded_by("""
if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return 0 end
""")


class _Versioned(msgspec.Struct):
    version: int = record.VERSION


_decode_version = msgspec.msgpack.Decoder(_Versioned).decode
_decode_record = msgspec.msgpack.Decoder(record.Record).decode


@dataclass
class Batch:
    taken: list[bytes] = field(default_factory=list)  # Stream ids of all but the records of a later version.
    attempts: dict[str, RollupEntry] = field(default_factory=dict)
    packed: dict[str, bytes] = field(default_factory=dict)  # The same records, as they came.
    unreadable: list[bytes] = field(default_factory=list)


class Aggregator:
    def __init__(self, store: Store, settings: Usage) -> None:
        self.working = False
        self._store = store
        self._settings = settings
        self._start = b"-"
        self._rewind_at = 0.0  # Reading starts after the records left for a newer aggregator.

    async def run(self, stopping: asyncio.Event) -> None:
        while not stopping.is_set():
            try:
                more = await self.step()
                self.working = True
            except RedisError as fault:
                if self.working:
                    log.warning("usage waits for Redis", fault=repr(fault))
                self.working = False
                more = False
                self._start = b"-"
            if not more:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(stopping.wait(), PAUSE_SECONDS)

    async def step(self) -> bool:
        """Count one batch, and say whether to go straight on to the next."""
        if time.monotonic() > self._rewind_at:  # Another Redis may have taken over, with lower stream ids.
            self._start = b"-"
        ask = self._store.ask
        revision, backlog, entries = await asyncio.gather(
            ask("GET", keys.ROLLUP_REVISION),
            ask("XLEN", keys.USAGE),
            ask("XRANGE", keys.USAGE, self._start, "+", "COUNT", BATCH),
        )
        BACKLOG.set(backlog)
        batch = self._read(entries)
        if batch.taken and not await self._commit(batch, revision or b""):
            return False  # Another aggregator is at work.
        if len(batch.taken) < len(entries):
            self._start = b"(" + entries[-1][0]
            self._rewind_at = time.monotonic() + REWIND_SECONDS
        return len(entries) == BATCH

    def _read(self, entries: list[tuple[bytes, list[bytes]]]) -> Batch:
        batch = Batch()
        for entry_id, fields in entries:
            packed = dict(zip(fields[::2], fields[1::2], strict=True)).get(record.STREAM_FIELD, b"")
            try:
                if _decode_version(packed).version > record.VERSION:
                    continue
                attempt = entry_of(_decode_record(packed), self._settings)
                batch.attempts.setdefault(attempt.call.id, attempt)
                batch.packed.setdefault(attempt.call.id, packed)
            except (msgspec.DecodeError, ValueError, OverflowError, RecursionError):
                batch.unreadable.append(packed[:4096])
            batch.taken.append(entry_id)
        return batch

    async def _commit(self, batch: Batch, revision: bytes) -> bool:
        ask = self._store.ask
        counted = await ask("ZMSCORE", keys.COUNTED, *batch.attempts) if batch.attempts else []
        fresh = [attempt for attempt, when in zip(batch.attempts.values(), counted, strict=True) if when is None]
        rollup = Rollup(fresh, self._settings)
        hashes = await asyncio.gather(*(ask("HGETALL", keys.rollup_table(*table)) for table in rollup.tables))
        commands: list[Command] = [
            ("XDEL", keys.USAGE, *batch.taken),
            ("SET", keys.ROLLUP_REVISION, secrets.token_hex(8)),
            *_remember(batch, fresh),
            *rollup.commands(dict(zip(rollup.tables, map(hash_of, hashes), strict=True))),
        ]
        if self._settings.database:
            commands += [
                ("XADD", keys.UNSTORED, "*", record.STREAM_FIELD, batch.packed[each.call.id]) for each in fresh
            ]
        if not await self._store.run(COMMIT, [keys.ROLLUP_REVISION], revision, *as_arguments(commands)):
            return False
        RECORDS.labels("counted").inc(len(fresh))
        RECORDS.labels("repeated").inc(len(batch.taken) - len(fresh) - len(batch.unreadable))
        RECORDS.labels("unreadable").inc(len(batch.unreadable))
        if batch.unreadable:
            log.warning("unreadable usage records", count=len(batch.unreadable), kept_in=keys.UNREADABLE)
        return True


def _remember(batch: Batch, fresh: list[RollupEntry]) -> list[Command]:
    """Ids age by the earlier of two clocks: a copy may wait long for an aggregator, and Redis's clock may jump."""
    now = int(time.time())
    stream_time = int(batch.taken[-1].split(b"-")[0]) // 1000
    since = min(now, stream_time) - REPEAT_SECONDS
    commands: list[Command] = [("ZREMRANGEBYSCORE", keys.COUNTED, "-inf", f"({since}")]
    if fresh:
        commands.append(("ZADD", keys.COUNTED, *(part for each in fresh for part in (str(now), each.call.id))))
    if batch.unreadable:
        commands.append(("RPUSH", keys.UNREADABLE, *batch.unreadable))
        commands.append(("LTRIM", keys.UNREADABLE, -UNREADABLE_KEPT, -1))
    return commands


async def serve(process: role.Process) -> None:
    aggregator = Aggregator(process.store, process.config.usage)

    async def ready() -> bool:
        return aggregator.working

    app = access.application(process)
    role.add_probes(app, ready)
    routes.add_routes(app, process)
    app.add_routes([web.get("/metrics", access.own_metrics)])
    async with _database(process), role.listening(app, process), role.background(reaper.run(process.store)):
        await aggregator.run(process.stopping)


@contextlib.asynccontextmanager
async def _database(process: role.Process) -> AsyncIterator[None]:
    """Fill the database and answer questions from it, if there is one."""
    if not (url := process.config.usage.database):
        yield
        return
    from shared.usage.sql.database import Database  # The SQL library is loaded only where it is used.
    from shared.usage.sql.keeper import Keeper

    store = process.store
    with contextlib.closing(Database(url)) as database:
        keeper = Keeper(store, database, process.config.usage)
        async with role.background(
            keeper.run(), remote.serve(Sources(store.client, process.keys, database), process.config.usage)
        ):
            yield
