"""An upload on its way into Redis. It becomes a file or a batch only if all of it is there."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import partial

from redis import exceptions

from shared.batches import blobs, room
from shared.batches.records import Stored
from shared.dialects.errors import Refusal, unavailable
from shared.redis.guarded import as_arguments, guarded_by
from shared.redis.link import Command
from shared.redis.store import patiently
from shared.server.role import Process

SAVING_SECONDS = 10
NO_ROOM = "has no room left for batches. Delete files and ended batches, or raise Redis's memory or batches.storage_mb."

# KEYS: the list of chunks, and the record. ARGV: how many chunks, and then commands.
_IF_WHOLE = guarded_by("""
if redis.call('EXISTS', KEYS[2]) == 1 then return 1 end
if redis.call('LLEN', KEYS[1]) ~= tonumber(ARGV[1]) then return 0 end
""")


@dataclass
class Draft:
    record: Stored
    key: str
    chunks: int = 0


class Drafts:
    def __init__(self, process: Process) -> None:
        self._process = process
        self._store = process.store
        self._room = room.Room(self._store)
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)  # By tenant.

    @contextlib.contextmanager
    def open(self, record: Stored, part: str) -> Iterator[Draft]:
        """If the block fails, its chunks are removed."""
        draft = Draft(record, record.key(part))
        try:
            yield draft
        except BaseException:
            self._discard(draft)
            raise

    async def append(self, draft: Draft, chunk: bytes, reserved: int = 0) -> None:
        """A tenant's uploads take turns, so that many at once neither crowd Redis nor pass its limit together."""
        tenant = draft.record.tenant
        async with self._turns[tenant]:
            packed = blobs.pack(chunk)
            size = len(packed) + reserved
            if not await self._room.fits(tenant, size, room.UPLOAD_TIMES, self._process.config.batches.storage_mb):
                refusal = Refusal(429, f"Tenant {tenant} {NO_ROOM}", code="storage_quota_exceeded")
                refusal.headers["x-should-retry"] = "false"
                raise refusal
            await blobs.append(self._store, draft.key, packed, size)
            draft.chunks += 1

    async def save(self, draft: Draft, commands: list[Command]) -> None:
        """The commands store the record. Call this after the block: they may run though Redis's answer is lost."""
        names = [draft.key, draft.record.key()]
        saving = partial(self._store.run, _IF_WHOLE, names, draft.chunks, *as_arguments(commands))
        try:
            is_whole = await saving()
        except (exceptions.ConnectionError, exceptions.TimeoutError):
            is_whole = await _until_answered(saving, draft.record)
        if not is_whole:
            self._discard(draft)
            raise unavailable("Part of the upload was lost when Kedge's Redis restarted or failed over. Send it again.")

    def _discard(self, draft: Draft) -> None:
        self._store.tell("UNLINK", draft.key)
        self._store.tell(*room.releasing(draft.key))


async def _until_answered(saving: Callable[[], Awaitable[int]], record: Stored) -> int:
    try:
        return await asyncio.wait_for(patiently(saving), SAVING_SECONDS)
    except TimeoutError:
        refusal = unavailable(f"Kedge lost its Redis while saving {record.id}. Look for it before you retry.")
        refusal.headers["x-should-retry"] = "false"  # A batch that was saved would run twice.
        raise refusal from None
