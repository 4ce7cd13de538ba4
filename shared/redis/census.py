"""Estimates how much of Redis each tenant holds from a sample of its keys, so that no write has to be counted."""

from collections import defaultdict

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


class Census:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._cursor = b"0"
        self._all_keys = 0
        self._seen_keys = 0.0
        self._seen_bytes: defaultdict[str, float] = defaultdict(float)

    def bytes_of(self, tenant: str) -> float:
        return self._seen_bytes.get(tenant, 0) * self._all_keys / (self._seen_keys or 1)

    def largest(self) -> str | None:
        return max(self._seen_bytes, key=self.bytes_of, default=None)

    async def count_more(self) -> None:
        self._cursor, self._all_keys, seen, sizes = await self._store.run(_SAMPLE, [], self._cursor, SAMPLE_KEYS)
        self._seen_keys = FADING * self._seen_keys + seen
        for name in self._seen_bytes:
            self._seen_bytes[name] *= FADING
        for tenant, size in sizes:
            self._seen_bytes[tenant.decode()] += size
