"""One batch in a worker's hands: the items that remain, and the one result of each."""

import asyncio
import time
from collections.abc import AsyncIterator, Collection, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import msgspec

from shared import wire
from shared.batches.records import Batch, Item
from shared.config.tenants import ClientKey
from shared.dialects import ANTHROPIC_BATCHES, Dialect
from shared.dialects.errors import Refusal, error_body, error_message
from shared.queue.protocol import Envelope
from shared.redis.store import patiently
from shared.usage.record import Record
from workers.batches.runtime import BatchRuntime
from workers.offload import compute
from workers.state.batches import BatchState

Kind = Literal["succeeded", "errored", "canceled", "expired"]

_UNRUN = {"canceled": ("batch_cancelled", "was cancelled"), "expired": ("batch_expired", "expired")}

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
        self.state = BatchState(runtime.process.store, batch)
        self.is_superseded = False  # Another worker took this one for dead.
        self.is_out_of_time = False
        self.has_room = True  # In Redis, for more results.

    @property
    def closing(self) -> Kind | None:
        """What becomes of the items that have not run, once no more may."""
        if self.batch.cancelled_at:
            return "canceled"
        return "expired" if time.time() > self.batch.expires_at else None

    @property
    def must_leave(self) -> bool:
        return self.is_superseded or self.runtime.process.stopping.is_set() or self.is_out_of_time

    @property
    def ended_key(self) -> ClientKey | None:
        """The key that made the batch, once it has been revoked or has expired."""
        key = self.runtime.process.keys.by_id(self.envelope.key)
        return key if key and key.has_ended else None

    @property
    def may_send(self) -> bool:
        return self.has_room and not (self.closing or self.must_leave or self.ended_key)

    async def items(self, numbers: Collection[int]) -> AsyncIterator[Item]:
        last = max(numbers, default=-1)
        chunks = self.state.item_chunks()
        while last >= 0 and (chunk := await anext(chunks, None)):
            for item in _decode_items(chunk):
                if item.number > last:
                    return
                if item.number in numbers:
                    yield item

    def request(self, item: Item) -> tuple[Envelope, bytes]:
        """The item as an ordinary call. Raises `Refusal`."""
        try:
            body = wire.loads(item.text)[self.batch.dialect.batch_format.request_field]
            encoded = wire.dumps(body)
        except (ValueError, RecursionError):
            raise Refusal(400, "The request is nested too deeply, or holds a number that JSON cannot carry.") from None
        if body.get("stream"):
            raise Refusal(400, "stream: a request in a batch cannot be streamed.")
        return msgspec.structs.replace(self.envelope, request_id=self.name(item.number)), encoded

    def name(self, number: int) -> str:
        return f"{self.batch.id}-{number}"

    async def finish(self, item: Item, result: Result) -> None:
        """Store a result, unless the item has one."""
        await self._store(item, result.kind, self._line(item, result), (), half=False)

    async def finish_call(
        self, item: Item, status: int, body: bytes, records: Sequence[Record], *, half: bool = False
    ) -> None:
        """The same, from a reply that is yet to be parsed."""

        def read() -> tuple[Kind, bytes]:
            result = Result.of(self.batch.dialect, status, body)
            return result.kind, self._line(item, result)

        kind, line = await compute(self.batch.tenant, len(body), read)
        await self._store(item, kind, line, records, half=half)

    async def _store(self, item: Item, kind: Kind, line: bytes, records: Sequence[Record], *, half: bool) -> None:
        worked = kind == "succeeded"
        part = "output" if worked else "errors"
        costs = [record.cost_usd for record in records]
        cost = sum(filter(None, costs))
        counts = {
            kind: 1,
            f"{part}_bytes": len(line),
            "half_price": int(half and worked),
            "unpriced": int(None in costs),
        }
        await patiently(partial(self.state.finish, item.number, part, line, cost, counts))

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

    def _line(self, item: Item, result: Result) -> bytes:
        entry: wire.Json = {"custom_id": item.custom_id}
        if self.batch.dialect.batch_format is ANTHROPIC_BATCHES:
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
