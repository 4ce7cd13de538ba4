"""An upload on its way into Redis. It becomes a file or a batch only if all of it is there."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from shared.batches import blobs, room
from shared.dialects.errors import Refusal, unavailable
from shared.redis.link import Command
from shared.redis.store import Script
from shared.server.role import Process

NO_ROOM = "has no room left for batches. Delete files and ended batches, or raise Redis's memory or batches.storage_mb."

# KEYS: the list of chunks. ARGV: how many it must have, and then commands, each after its number of words.
_IF_WHOLE = Script("""
if redis.call('LLEN', KEYS[1]) ~= tonumber(ARGV[1]) then return 0 end
local at = 2
while ARGV[at] do
  local last = at + tonumber(ARGV[at])
  redis.call(unpack(ARGV, at + 1, last))
  at = last + 1
end
return 1
""")


@dataclass
class Draft:
    tenant: str
    key: str
    chunks: int = 0


class Drafts:
    def __init__(self, process: Process) -> None:
        self._process = process
        self._store = process.store
        self._room = room.Room(self._store)
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)  # By tenant.

    @contextlib.contextmanager
    def open(self, tenant: str, key: str) -> Iterator[Draft]:
        """If the block fails, its chunks are removed."""
        try:
            yield Draft(tenant, key)
        except BaseException:
            self._discard(key)
            raise

    async def append(self, draft: Draft, chunk: bytes, reserved: int = 0) -> None:
        """A tenant's uploads take turns, so that many at once neither crowd Redis nor pass its limit together."""
        async with self._turns[draft.tenant]:
            packed = blobs.pack(chunk)
            size = len(packed) + reserved
            if not await self._room.fits(
                draft.tenant, size, room.UPLOAD_TIMES, self._process.config.batches.storage_mb
            ):
                refusal = Refusal(429, f"Tenant {draft.tenant} {NO_ROOM}", code="storage_quota_exceeded")
                refusal.headers["x-should-retry"] = "false"
                raise refusal
            await blobs.append(self._store, draft.key, packed, size)
            draft.chunks += 1

    async def save(self, draft: Draft, commands: list[Command]) -> None:
        """Run all the commands or none. Call it after the block: they may have run though Redis's answer is lost."""
        words = [word for command in commands for word in (len(command), *command)]
        if not await self._store.run(_IF_WHOLE, [draft.key], draft.chunks, *words):
            self._discard(draft.key)
            raise unavailable("Part of the upload was lost when Kedge's Redis restarted or failed over. Send it again.")

    def _discard(self, key: str) -> None:
        self._store.tell("UNLINK", key)
        self._store.tell(*room.releasing(key))
