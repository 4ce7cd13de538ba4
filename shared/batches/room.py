"""How much of Redis's memory files, items and results may take, in all and for one tenant.

A tenant may hold a few times what is still free. So one alone gets most of the room, and never the last of it.
"""

import asyncio
import math
import time

from shared.redis import keys
from shared.redis.fullness import Memory
from shared.redis.link import Command
from shared.redis.store import Store

UPLOAD_TIMES = 4
RESULT_TIMES = 19  # More, so that a tenant that has uploaded all that it may can still run its batches.
SHARE_OF_MEMORY = 0.5
FULLEST = 0.8  # Above this share of Redis's memory, what is left is for calls.
BYTES_BESIDE_KEY = 2048  # Its record, its job, and its entries in lists.
SWEEP_SECONDS = 10

# Keys also just expire, so counting a new one looks at a few old ones.
ACCOUNTING = f"""
local sizes, sums = '{keys.BATCH_BYTES}', '{keys.BATCH_TENANT_BYTES}'
local function add_to_sum(key, bytes) redis.call('HINCRBY', sums, key:match('^{keys.PREFIX}t:([^:]*)'), bytes) end
local function release_if_gone(key)
  local bytes = redis.call('EXISTS', key) == 0 and redis.call('HGET', sizes, key)
  if not bytes then return end
  redis.call('HDEL', sizes, key)
  add_to_sum(key, '-' .. bytes)
end
local function charge(key, bytes)
  if redis.call('HEXISTS', sizes, key) == 0 then
    for _, old in ipairs(redis.call('HRANDFIELD', sizes, 3) or {{}}) do release_if_gone(old) end
    bytes = string.format('%d', bytes + {BYTES_BESIDE_KEY})
  end
  redis.call('HINCRBY', sizes, key, bytes)
  add_to_sum(key, bytes)
end
"""
_CHARGE = f"{ACCOUNTING} charge(KEYS[1], ARGV[1])"
_RELEASE = f"{ACCOUNTING} for _, key in ipairs(KEYS) do release_if_gone(key) end"
_RENAME = f"""{ACCOUNTING}
if redis.call('EXISTS', KEYS[1]) == 0 then return end
redis.call('RENAME', KEYS[1], KEYS[2])
charge(KEYS[2], redis.call('HGET', sizes, KEYS[1]) or '0')
release_if_gone(KEYS[1])
"""


def charging(key: str, size: int) -> Command:
    return ("EVAL", _CHARGE, 1, key, size)


def releasing(*names: str | bytes) -> Command:
    """Stop counting those of the keys that have gone."""
    return ("EVAL", _RELEASE, len(names), *names)


def renaming(old: str, new: str) -> Command:
    return ("EVAL", _RENAME, 2, old, new)


class Room:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._swept_at = -math.inf

    async def fits(self, tenant: str, size: int, times: int, storage_mb: float) -> bool:
        if await self._fits(tenant, size, times, storage_mb):
            return True
        if time.monotonic() < self._swept_at + SWEEP_SECONDS:
            return False
        self._swept_at = time.monotonic()
        await self._sweep()
        return await self._fits(tenant, size, times, storage_mb)

    async def _fits(self, tenant: str, size: int, times: int, storage_mb: float) -> bool:
        info, sums, held = await asyncio.gather(
            self._store.ask("INFO", "memory"),
            self._store.ask("HVALS", keys.BATCH_TENANT_BYTES),
            self._store.ask("HGET", keys.BATCH_TENANT_BYTES, tenant),
        )
        used, most = Memory.of(info)
        quota = min(storage_mb * 2**20, SHARE_OF_MEMORY * most)
        free = min(quota - sum(map(int, sums)), FULLEST * most - used)
        return int(held or 0) + size <= times * (free - size)

    async def _sweep(self) -> None:
        cursor = None
        while cursor != b"0":
            cursor, found = await self._store.ask("HSCAN", keys.BATCH_BYTES, cursor or 0, "COUNT", 500)
            await self._store.ask(*releasing(*found[::2]))
