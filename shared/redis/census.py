"""Estimates how much of Redis each tenant holds from a sample of its keys, so that no write has to be counted."""

from collections import defaultdict
from dataclasses import dataclass

from shared.redis import keys
from shared.redis.store import Script, Store

SAMPLE_KEYS = 500
FADING = 0.95  # What a sample still counts for after each later one.

# Batches' keys are left out: they have a quota of their own, and one of them can outweigh a whole sample.
_SAMPLE = Script(f"""
local cursor, names = unpack(redis.call('SCAN', ARGV[1], 'COUNT', ARGV[2]))
local sizes = {{}}
for _, name in ipairs(names) do
  local tenant, kind = name:match('^{keys.PREFIX}t:([^:]*):(%a*)')
  if tenant and kind ~= 'batch' then table.insert(sizes, {{tenant, redis.call('MEMORY', 'USAGE', name) or 0}}) end
end
return {{cursor, redis.call('DBSIZE'), #names, sizes}}
""")


@dataclass
class _Seen:
    """The bytes of a tenant's sampled keys."""

    total: float = 0
    largest: float = 0


class Census:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._cursor = b"0"
        self._all_keys = 0
        self._seen_keys = 0.0
        self._seen: defaultdict[str, _Seen] = defaultdict(_Seen)

    @property
    def has_begun(self) -> bool:
        return self._seen_keys > 0

    def bytes_of(self, tenant: str) -> float:
        """Each sampled key stands for many, but for the tenant's largest, which may have no like."""
        seen = self._seen.get(tenant, _Seen())
        scale = self._all_keys / (self._seen_keys or 1)
        return (seen.total - seen.largest) * scale + seen.largest * min(1, scale)

    def largest(self) -> str | None:
        return max(self._seen, key=self.bytes_of, default=None)

    async def count_more(self) -> None:
        self._cursor, self._all_keys, count, sizes = await self._store.run(_SAMPLE, [], self._cursor, SAMPLE_KEYS)
        self._seen_keys = FADING * self._seen_keys + count
        for seen in self._seen.values():
            seen.total *= FADING
            seen.largest *= FADING
        for tenant, size in sizes:
            seen = self._seen[tenant.decode()]
            seen.total += size
            seen.largest = max(seen.largest, size)
