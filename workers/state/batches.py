"""What a worker reads and writes of a batch while it runs it."""

import time
from collections.abc import AsyncIterator, Mapping
from typing import Any, NamedTuple

import msgspec
from arq.constants import in_progress_key_prefix
from redis.exceptions import RedisError

from shared.batches import blobs, room
from shared.batches.records import FILE, Batch, File, together
from shared.dialects import OPENAI_BATCHES
from shared.redis import keys, presence
from shared.redis.link import Argument, Command
from shared.redis.store import Script, Store
from workers.spending.budgets import SETTLING, Hold
from workers.state.batch_queue import LEASE_SECONDS

# KEYS: the record, the bitmap of items that are done, a list of results, and the names of the item's hold, if it has
# one. ARGV: the item's number, its result, when all that lapses, the cost, the three values that settle the hold, and
# then each counter with its step. No later turn looks at an item that is done, so its hold must go in the same step.
_FINISH = Script(f"""{room.ACCOUNTING}{SETTLING}
if redis.call('EXISTS', KEYS[1]) == 1 and redis.call('SETBIT', KEYS[2], ARGV[1], 1) == 0 then
  redis.call('RPUSH', KEYS[3], ARGV[2])
  charge(KEYS[3], #ARGV[2] + 16)
  for n = 2, 3 do redis.call('EXPIREAT', KEYS[n], ARGV[3]) end
  redis.call('HINCRBYFLOAT', KEYS[1], 'cost_usd', ARGV[4])
  for n = 8, #ARGV, 2 do redis.call('HINCRBY', KEYS[1], ARGV[n], ARGV[n + 1]) end
end
if #KEYS > 3 then settle({{unpack(KEYS, 4)}}, unpack(ARGV, 5, 7)) end
""")
# Both take the record and a turn's number. This begins the next turn, unless another worker just has.
_BEGIN_TURN = Script("""
if tonumber(redis.call('HGET', KEYS[1], 'turn') or 0) ~= tonumber(ARGV[1]) then return 0 end
redis.call('HSET', KEYS[1], 'turn', ARGV[1] + 1, 'running', 1)
return 1
""")
# This gives the latest turn and the time of a cancellation. A failover may have lost the beginning of the turn.
_RENEW_TURN = Script("""
local now = redis.call('HMGET', KEYS[1], 'turn', 'cancelled_at')
if now[2] and tonumber(now[1] or 0) < tonumber(ARGV[1]) then
  redis.call('HSET', KEYS[1], 'turn', ARGV[1], 'running', 1)
  now[1] = ARGV[1]
end
return {now[1] or 0, now[2] or 0}
""")


class BatchTurn(NamedTuple):
    sealed_caller: bytes | None
    number: int
    was_left_cleanly: bool  # The turn before it was not killed.


class BatchState:
    def __init__(self, store: Store, batch: Batch) -> None:
        self._store = store
        self._batch = batch

    async def begin_turn(self) -> BatchTurn | None:
        """None if the last turn's worker is still at it: its lease also lapses while Redis is away."""
        last, is_running = await self._store.ask("HMGET", self._batch.key(), "turn", "running")
        if is_running and not await presence.dead(self._store, [self._batch.key("alive")]):
            return None
        sealed = await self._store.ask("GET", self._batch.key("caller"))
        if not await self._store.run(_BEGIN_TURN, [self._batch.key()], last or 0):
            return None
        return BatchTurn(sealed, int(last or 0) + 1, not is_running)

    async def renew_turn(self, number: int) -> tuple[int, float]:
        """The number of the latest turn, and when the batch was cancelled."""
        presence.show(self._store, self._batch.key("alive"))
        self._store.tell("SET", in_progress_key_prefix + self._batch.id, 1, "EX", LEASE_SECONDS)
        latest, cancelled_at = await self._store.run(_RENEW_TURN, [self._batch.key()], number)
        return int(latest), float(cancelled_at)

    def end_turn(self, *, has_room: bool) -> None:
        self._store.tell("HDEL", self._batch.key(), "running", "lacks_room")
        if not has_room:
            self._store.tell("HSET", self._batch.key(), "lacks_room", 1)

    async def remaining(self) -> set[int]:
        done = await self._read("GET", self._batch.key("done")) or b""
        bits = f"{int.from_bytes(done):0{8 * len(done)}b}".ljust(self._batch.total, "0")
        return {number for number in range(self._batch.total) if bits[number] == "0"}

    def item_chunks(self) -> AsyncIterator[bytes]:
        return blobs.read(self._store, self._batch.key("items"))

    async def take_slot(self, per_minute: int) -> bool:
        """Whether the tenant's batches may start another item now."""
        key = keys.BATCH_RATE(self._batch.tenant)
        milliseconds = max(1, 60_000 // per_minute)
        self._store.tell("PEXPIRE", key, milliseconds, "LT")  # In case the clock has stepped back.
        return bool(await self._store.ask("SET", key, 1, "NX", "PX", milliseconds))

    async def hold_until(self, when: float) -> None:
        await self._store.ask("HSET", self._batch.key(), "held_until", when)

    async def put(self, part: str, field: str | int, value: object) -> None:
        """If a failover lost this, the provider would be paid again."""
        key = self._batch.key(part)
        packed = msgspec.msgpack.encode(value)
        await self._store.journal.write(("HSET", key, field, packed), ("EXPIREAT", key, self._batch.kept_until))

    async def has(self, part: str, field: str | int) -> bool:
        return bool(await self._read("HEXISTS", self._batch.key(part), field))

    async def values(self, part: str, kind: type) -> list[Any]:
        stored = await self._read("HVALS", self._batch.key(part))
        return [msgspec.msgpack.decode(packed, type=kind) for packed in stored]

    async def remove(self, part: str, field: str | int) -> None:
        await self._store.journal.write(("HDEL", self._batch.key(part), field))

    async def finish(self, number: int, part: str, line: bytes, cost: float, counts: Mapping[str, int]) -> None:
        """Store an item's result, unless it has one, and settle the hold that it had on its budget."""
        names = [self._batch.key(name) for name in ("record", "done", part)]
        settlement = ("", 0, 0)
        if stored := await self._read("HGET", self._batch.key("holds"), number):
            hold = msgspec.msgpack.decode(stored, type=Hold)
            names += hold.names
            settlement = hold.settlement(cost)
        steps: list[Any] = [each for pair in counts.items() for each in pair]
        arguments: Command = (number, blobs.pack(line), self._batch.kept_until, f"{cost:.12f}", *settlement, *steps)
        await self._store.run_journaled(_FINISH, names, *arguments)

    async def _read(self, *command: Argument) -> Any:
        """An item whose result or shipment is yet to be stored again would seem unsent."""
        answer = await self._store.ask(*command)
        if not self._store.is_settled:
            raise RedisError("a new Redis may still lack some writes")
        return answer


async def publish(store: Store, batch: Batch) -> None:
    """End a batch that has its final counts: publish the results, and forget the requests and the credential."""
    now = time.time()
    commands: list[Command] = [
        ("HSET", batch.key(), "ended_at", now),
        ("UNLINK", *map(batch.key, ("caller", "items", "holds", "shipments", "unbound"))),
        room.releasing(batch.key("items")),
    ]
    outputs = [("output_file", "output", batch.output_bytes), ("error_file", "errors", batch.errors_bytes)]
    for field, part, size in outputs:
        if size and batch.dialect.batch_format is OPENAI_BATCHES:
            file = _result_file(batch, part, size, now)
            commands.append(room.renaming(batch.key(part), file.key("content")))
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
