"""What the two batch APIs have in common."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

import msgspec
import structlog
from aiohttp import web
from aiohttp.http import HttpProcessingError
from redis.exceptions import RedisError

from edge.batches import entries
from edge.batches.drafts import NO_ROOM, Draft, Drafts
from edge.calls import envelope_of
from shared.batches import blobs, jobs
from shared.batches.records import DAY, Batch, Item, Stored, new_id
from shared.dialects import Dialect
from shared.dialects.errors import Refusal
from shared.queue.protocol import Envelope
from shared.redis import keys
from shared.redis.store import Script
from shared.server.access import CALLER, REQUEST_ID
from shared.server.role import Process
from shared.wire import Json

Kind = TypeVar("Kind", bound=Stored)

CHUNK_ITEMS = 200
UNRUN_BYTES = 200  # The result of an item that is cancelled or expires, which is stored even without room.
VOLATILE = "Kedge runs on fakeredis, so this batch will not survive a restart."
_NOT_SECRET = ("anthropic-version", "anthropic-beta", "x-kedge-compression", "x-kedge-restore-tools")
_CANCEL = Script("""
local times = redis.call('HMGET', KEYS[1], 'cancelled_at', 'ended_at')
if tonumber(times[1] or 1) == 0 and tonumber(times[2]) == 0 then
  redis.call('HSET', KEYS[1], 'cancelled_at', ARGV[1])
  redis.call('ZADD', KEYS[2], 'XX', math.floor(ARGV[1] * 1000), ARGV[2])
end
""")
log = structlog.get_logger()


class BatchService:
    def __init__(self, process: Process) -> None:
        self.process = process
        self.store = process.store
        self.drafts = Drafts(process)

    async def accept(
        self, request: web.Request, dialect: Dialect, source: AsyncIterator[entries.Entry], **facts: Any
    ) -> Batch:
        """Store the items as they come, and then the batch and its job."""
        prefix = dialect.batch_format.id_prefix
        now = time.time()
        envelope = self._envelope(request, dialect)
        settings = self.process.config.batches
        expires = now + settings.window_hours * 3600
        facts |= {"created_at": now, "expires_at": expires, "kept_until": int(now + settings.kept_days * DAY)}
        batch = Batch(id=new_id(prefix), tenant=envelope.tenant, dialect_name=dialect.name, **facts)
        chunk = list[Item]()
        size = 0
        with self.drafts.open(batch, "items") as draft:
            async for item in entries.items(source, dialect):
                if size > blobs.CHUNK_BYTES or len(chunk) == CHUNK_ITEMS:
                    await self._append_items(draft, chunk)
                    chunk = []
                    size = 0
                chunk.append(item)
                size += len(item.text)
                batch.total += 1
            await self._append_items(draft, chunk)
        job = jobs.queueing(batch, envelope, self.process.launch.secret)
        await self.drafts.save(draft, [*job, *batch.saving(prefix)])  # A job with no record does no harm.
        log.info("batch accepted", request_id=request[REQUEST_ID], tenant=batch.tenant, id=batch.id, items=batch.total)
        return batch

    async def _append_items(self, draft: Draft, items: list[Item]) -> None:
        await self.drafts.append(draft, msgspec.msgpack.encode(items), len(items) * UNRUN_BYTES)

    def _envelope(self, request: web.Request, dialect: Dialect) -> Envelope:
        envelope = envelope_of(request, dialect)
        vendor = self.process.config.providers[dialect.vendor]
        envelope.query = ""
        envelope.headers.pop("idempotency-key", None)  # It names this request, and not each item.
        if not self.process.launch.secret:
            if envelope.headers.keys() & {"x-api-key", "authorization"} and not (vendor.api_key or vendor.api_key_env):
                raise Refusal(400, "Kedge cannot store your provider key. Give all its processes one KEDGE_SECRET.")
            envelope.headers = {name: value for name, value in envelope.headers.items() if name in _NOT_SECRET}
        return envelope

    async def pieces(self, read: Callable[[], Awaitable[bytes]], most_bytes: int) -> AsyncIterator[bytes]:
        size = 0
        while piece := await self.patiently(read()):
            check_size(size := size + len(piece), most_bytes)
            yield piece
            await asyncio.sleep(0)  # A fast sender never makes a read wait, and other calls need their turn.

    async def patiently(self, reading: Awaitable[Any]) -> Any:
        try:
            return await asyncio.wait_for(reading, self.process.config.limits.slow_client_seconds)
        except TimeoutError:
            raise Refusal(408, "The upload stopped arriving.") from None
        except (web.RequestPayloadError, HttpProcessingError, ValueError, AssertionError):
            raise Refusal(400, "The upload is cut short, or is not what its headers say.") from None

    async def named(self, request: web.Request, kind: type[Kind], prefix: str) -> Kind:
        return await kind.get(self.store, request[CALLER].tenant, prefix, request.match_info["id"])

    async def cancel(self, request: web.Request, prefix: str) -> Batch:
        batch = await self.named(request, Batch, prefix)
        await self.store.run_journaled(_CANCEL, [batch.key(), keys.BATCH_JOBS], time.time(), batch.id)
        return await self.named(request, Batch, prefix)

    async def download(self, request: web.Request, size: int, *sources: AsyncIterator[bytes]) -> web.StreamResponse:
        response = web.StreamResponse(headers={"content-type": "application/x-jsonl"})
        await response.prepare(request)
        with contextlib.suppress(RedisError, TimeoutError, ConnectionError):
            for source in sources:
                async for chunk in source:
                    await asyncio.wait_for(response.write(chunk), self.process.config.limits.slow_client_seconds)
                    size -= len(chunk)
        if size > 0 and request.transport:  # It may have been deleted meanwhile.
            request.transport.abort()  # A normal end would pass half a file off as the whole.
        return response

    def progress(self, batch: Batch) -> Json:
        """Kedge's own field in a batch object."""
        counts = {"total": batch.total, "done": batch.done, "succeeded": batch.succeeded, "unpriced": batch.unpriced}
        prices = {"half_price": batch.half_price, "full_price": batch.succeeded - batch.half_price}
        warning = VOLATILE if self.process.launch.volatile else None
        if batch.lacks_room:
            warning = f"This batch is paused: its tenant {NO_ROOM}"
        return counts | prices | {"cost_usd": batch.cost_usd, "ended": bool(batch.ended_at), "warning": warning}


def check_size(size: int | None, most_bytes: int) -> None:
    if size and size > most_bytes:
        raise Refusal(413, f"The upload is larger than {most_bytes >> 20} MB. Split it.", code="request_too_large")


async def page(request: web.Request, found: AsyncIterator[Json], usual: int, most: int, *, flip: bool = False) -> Json:
    limit = request.query.get("limit", str(usual))
    if not (limit.isdecimal() and len(limit) < 9 and 1 <= int(limit) <= most):
        raise Refusal(400, f"limit: must be a whole number from 1 to {most}.")
    data: list[Json] = []
    while (entry := await anext(found, None)) and len(data) < int(limit):
        data.append(entry)
    data = data[::-1] if flip else data
    ends = {"first_id": data[0]["id"] if data else None, "last_id": data[-1]["id"] if data else None}
    return {"data": data, "has_more": entry is not None} | ends
