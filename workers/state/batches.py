"""What a worker reads and writes of a batch while it runs it."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from typing import Any, NamedTuple

import msgspec
from arq.constants import in_progress_key_prefix

from shared.batches import blobs
from shared.batches.records import FILE, Batch, File, together
from shared.dialects import OPENAI_BATCHES
from shared.redis import keys
from shared.redis.link import Command
from shared.redis.store import Script, Store
from workers.state.budgets import Hold

# KEYS: the record, the bitmap of items that are done, a list of results, and the holds. ARGV: the item's number, its
# result, when all that lapses, the cost, and then each counter with its step. Gives the item's hold, if it had one.
_FINISH = Script("""
if redis.call('EXISTS', KEYS[1]) == 0 or redis.call('SETBIT', KEYS[2], ARGV[1], 1) == 1 then return false end
redis.call('RPUSH', KEYS[3], ARGV[2])
for n = 2, 3 do redis.call('EXPIREAT', KEYS[n], ARGV[3]) end
redis.call('HINCRBYFLOAT', KEYS[1], 'cost_usd', ARGV[4])
for n = 5, #ARGV, 2 do redis.call('HINCRBY', KEYS[1], ARGV[n], ARGV[n + 1]) end
local hold = redis.call('HGET', KEYS[4], ARGV[1])
redis.call('HDEL', KEYS[4], ARGV[1])
return hold
""")


class BatchTurn(NamedTuple):
    sealed_caller: bytes | None
    number: int
    was_left_cleanly: bool  # The turn before it was not killed.


async def unclaimed(store: Store) -> list[bytes]:
    """The jobs that are due and that no worker has a lease on."""
    due = await store.ask("ZRANGEBYSCORE", keys.BATCH_JOBS, 0, time.time() * 1000, "LIMIT", 0, 1000)
    leases = await store.ask("MGET", *(in_progress_key_prefix.encode() + name for name in due)) if due else []
    return [name for name, lease in zip(due, leases, strict=True) if not lease]


class BatchState:
    def __init__(self, store: Store, batch: Batch) -> None:
        self._store = store
        self._batch = batch

    async def begin_turn(self) -> BatchTurn:
        sealed, number, was_left_cleanly = await asyncio.gather(
            self._store.ask("GET", self._batch.key("caller")),
            self._store.ask("HINCRBY", self._batch.key(), "turn", 1),
            self._store.ask("HSETNX", self._batch.key(), "running", 1),
        )
        return BatchTurn(sealed, number, bool(was_left_cleanly))

    async def renew_turn(self, lease_seconds: int) -> tuple[int, float]:
        """The number of the latest turn, and when the batch was cancelled."""
        latest, cancelled_at = await self._store.ask("HMGET", self._batch.key(), "turn", "cancelled_at")
        self._store.tell("SET", in_progress_key_prefix + self._batch.id, 1, "EX", lease_seconds)
        return int(latest or 0), float(cancelled_at or 0)

    def end_turn(self) -> None:
        self._store.tell("HDEL", self._batch.key(), "running")

    async def remaining(self) -> set[int]:
        done = await self._store.ask("GET", self._batch.key("done")) or b""
        bits = f"{int.from_bytes(done):0{8 * len(done)}b}".ljust(self._batch.total, "0")
        return {number for number in range(self._batch.total) if bits[number] == "0"}

    def item_chunks(self) -> AsyncIterator[bytes]:
        return blobs.read(self._store, self._batch.key("items"))

    async def take_slot(self, per_minute: int) -> bool:
        """Whether the tenant's batches may start another item now."""
        key = keys.BATCH_RATE(self._batch.tenant)
        return bool(await self._store.ask("SET", key, 1, "NX", "PX", max(1, 60_000 // per_minute)))

    async def hold_until(self, when: float) -> None:
        await self._store.ask("HSET", self._batch.key(), "held_until", when)

    async def put(self, part: str, field: str | int, value: object) -> None:
        key = self._batch.key(part)
        stored = self._store.ask("HSET", key, field, msgspec.msgpack.encode(value))
        self._store.tell("EXPIREAT", key, self._batch.kept_until)
        await stored

    async def has(self, part: str, field: str | int) -> bool:
        return bool(await self._store.ask("HEXISTS", self._batch.key(part), field))

    async def values(self, part: str, kind: type) -> list[Any]:
        stored = await self._store.ask("HVALS", self._batch.key(part))
        return [msgspec.msgpack.decode(packed, type=kind) for packed in stored]

    async def remove(self, part: str, field: str | int) -> None:
        await self._store.ask("HDEL", self._batch.key(part), field)

    async def finish(self, number: int, part: str, line: bytes, cost: float, counts: Mapping[str, int]) -> Hold | None:
        """Store an item's result, unless it has one. Gives the hold that the item had on its budget."""
        names = [self._batch.key(name) for name in ("record", "done", part, "holds")]
        steps: list[Any] = [each for pair in counts.items() for each in pair]
        hold = await self._store.run(
            _FINISH, names, number, blobs.pack(line), self._batch.kept_until, f"{cost:.12f}", *steps
        )
        return msgspec.msgpack.decode(hold, type=Hold) if hold else None


async def publish(store: Store, batch: Batch) -> None:
    """End a batch that has its final counts: publish the results, and forget the requests and the credential."""
    now = time.time()
    commands: list[Command] = [
        ("HSET", batch.key(), "ended_at", now),
        ("UNLINK", *map(batch.key, ("caller", "items", "holds", "shipments", "unbound"))),
    ]
    outputs = [("output_file", "output", batch.output_bytes), ("error_file", "errors", batch.errors_bytes)]
    for field, part, size in outputs:
        if size and batch.dialect.batch_format is OPENAI_BATCHES:
            file = _result_file(batch, part, size, now)
            commands.append(("RENAME", batch.key(part), file.key("content")))
            commands += file.saving(FILE)
            commands.append(("HSET", batch.key(), field, file.id))
    await together(store, commands)


def _result_file(batch: Batch, part: str, size: int, now: float) -> File:
    return File(
        id=f"{FILE}{batch.id.removeprefix(OPENAI_BATCHES.id_prefix)}-{part}",  # The same, should two workers get here.
        tenant=batch.tenant,
        created_at=now,
        kept_until=int(now + batch.output_seconds) if batch.output_seconds else batch.kept_until,
        filename=f"{batch.id}_{part}.jsonl",
        purpose="batch_output",
        size=size,
    )
