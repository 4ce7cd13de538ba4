"""One batch in a worker's hands: the items that remain, and the one result of each."""

import asyncio
import time
from collections.abc import AsyncIterator, Collection, Sequence
from typing import Any, Literal, NamedTuple

import msgspec
from redis.exceptions import RedisError

from shared import wire
from shared.batches import blobs
from shared.batches.records import FILE, OPENAI_BATCH, Batch, File, Item, together
from shared.dialects import Dialect, Refusal, error_body, error_message
from shared.queue.protocol import Envelope
from shared.redis.link import Command
from shared.redis.store import Script
from shared.usage.record import Record
from workers.batches.runtime import BatchRuntime
from workers.state.budgets import Hold

Kind = Literal["succeeded", "errored", "canceled", "expired"]

_UNRUN = {"canceled": ("batch_cancelled", "was cancelled"), "expired": ("batch_expired", "expired")}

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
_decode_items = msgspec.msgpack.Decoder(list[Item]).decode


class Result(NamedTuple):
    kind: Kind
    status: int = 0
    body: Any = None

    @classmethod
    def of(cls, dialect: Dialect, status: int, body: bytes) -> "Result":
        try:
            value = wire.loads(body)
        except (ValueError, RecursionError):
            value = None
        if status < 300:
            return cls("succeeded", status, value)
        is_error = isinstance(value, dict) and "error" in value  # A proxy's page is not.
        return cls("errored", status, value if is_error else error_body(dialect, status, error_message(body)))

    @classmethod
    def error(cls, dialect: Dialect, status: int, message: str) -> "Result":
        return cls("errored", status, error_body(dialect, status, message))


class BatchRun:
    def __init__(self, runtime: BatchRuntime, batch: Batch, envelope: Envelope) -> None:
        self.runtime = runtime
        self.batch = batch
        self.envelope = envelope
        self.store = runtime.process.store
        self.is_superseded = False  # Another worker took this one for dead.
        self.is_out_of_time = False

    @property
    def closing(self) -> Kind | None:
        """What becomes of the items that have not run, once no more may."""
        return "canceled" if self.batch.cancelled_at else "expired" if time.time() > self.batch.expires_at else None

    @property
    def must_leave(self) -> bool:
        return self.is_superseded or self.runtime.process.stopping.is_set() or self.is_out_of_time

    @property
    def may_send(self) -> bool:
        return not (self.closing or self.must_leave)

    async def remaining(self) -> set[int]:
        done = await self.store.ask("GET", self.batch.key("done")) or b""
        bits = f"{int.from_bytes(done):0{8 * len(done)}b}".ljust(self.batch.total, "0")
        return {number for number in range(self.batch.total) if bits[number] == "0"}

    async def items(self, numbers: Collection[int]) -> AsyncIterator[Item]:
        last = max(numbers, default=-1)
        chunks = blobs.read(self.store, self.batch.key("items"))
        while last >= 0 and (chunk := await anext(chunks, None)):
            for item in _decode_items(chunk):
                if item.number > last:
                    return
                if item.number in numbers:
                    yield item

    def request(self, item: Item) -> tuple[Envelope, bytes]:
        """The item as an ordinary call. Raises `Refusal`."""
        try:
            body = wire.loads(item.text)["params" if self.batch.dialect == "messages" else "body"]
            encoded = wire.dumps(body)
        except (ValueError, RecursionError):
            raise Refusal(400, "The request is nested too deeply, or holds a number that JSON cannot carry.") from None
        if body.get("stream"):
            raise Refusal(400, "stream: a request in a batch cannot be streamed.")
        return msgspec.structs.replace(self.envelope, request_id=self.name(item.number)), encoded

    def name(self, number: int) -> str:
        return f"{self.batch.id}-{number}"

    async def put(self, part: str, field: str | int, value: object) -> None:
        key = self.batch.key(part)
        stored = self.store.ask("HSET", key, field, msgspec.msgpack.encode(value))
        self.store.tell("EXPIREAT", key, self.batch.kept_until)
        await stored

    async def finish(self, item: Item, result: Result, records: Sequence[Record] = (), *, half: bool = False) -> None:
        """Store a result, unless the item has one. It may have been paid for, so this waits for Redis to return."""
        batch = self.batch
        line = self._line(item, result)
        worked = result.kind == "succeeded"
        part = "output" if worked else "errors"
        costs = [record.cost_usd for record in records]
        cost = sum(filter(None, costs))
        steps = (result.kind, 1, f"{part}_bytes", len(line), "half_price", int(half and worked))
        arguments = (blobs.pack(line), batch.kept_until, f"{cost:.12f}", *steps, "unpriced", int(None in costs))
        keys = [batch.key(name) for name in ("record", "done", part, "holds")]
        while True:
            try:
                if hold := await self.store.run(_FINISH, keys, item.number, *arguments):
                    self.runtime.services.budgets.settle(msgspec.msgpack.decode(hold, type=Hold), cost)
                return
            except RedisError:
                await asyncio.sleep(0.5)

    async def write_off(self, numbers: Collection[int], result: Result) -> None:
        finishing = []
        async for item in self.items(numbers):
            if self.must_leave:
                break
            finishing.append(self.finish(item, result))
            if len(finishing) == 50:
                await asyncio.gather(*finishing)
                finishing = []
        await asyncio.gather(*finishing)

    async def end(self, batch: Batch) -> None:
        """Publish the results, and forget the requests and the credential. `batch` has the final counts."""
        now = time.time()
        commands: list[Command] = [
            ("HSET", batch.key(), "ended_at", now),
            ("UNLINK", *map(batch.key, ("caller", "items", "holds", "shipments", "unbound"))),
        ]
        kept_until = int(now + batch.output_seconds) if batch.output_seconds else batch.kept_until
        for field, part, size in (
            ("output_file", "output", batch.output_bytes),
            ("error_file", "errors", batch.errors_bytes),
        ):
            if size and batch.dialect != "messages":
                name = f"{FILE}{batch.id.removeprefix(OPENAI_BATCH)}-{part}"  # The same, should two workers get here.
                facts: wire.Json = {"filename": f"{batch.id}_{part}.jsonl", "purpose": "batch_output", "size": size}
                file = File(id=name, tenant=batch.tenant, created_at=now, kept_until=kept_until, **facts)
                commands += [("RENAME", batch.key(part), file.key("content")), *file.saving(FILE)]
                commands.append(("HSET", batch.key(), field, file.id))
        await together(self.store, commands)

    def _line(self, item: Item, result: Result) -> bytes:
        entry: wire.Json = {"custom_id": item.custom_id}
        if self.batch.dialect == "messages":
            detail = {"message" if result.kind == "succeeded" else "error": result.body} if result.status else {}
            return _one_line(entry | {"result": {"type": result.kind} | detail})
        name = self.name(item.number)
        entry |= {"id": name, "response": None, "error": None}
        if result.status:
            entry["response"] = {"status_code": result.status, "request_id": name, "body": result.body}
        else:
            code, fate = _UNRUN[result.kind]
            entry["error"] = {"code": code, "message": f"The batch {fate} before this request ran."}
        return _one_line(entry)


def _one_line(entry: wire.Json) -> bytes:
    """JSON allows these three raw, but `str.splitlines` ends a line at each."""
    line = wire.dumps(entry)
    for character in "\x85\u2028\u2029":
        line = line.replace(character.encode(), b"\\u%04x" % ord(character))
    return line + b"\n"
