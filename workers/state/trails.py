"""Each call's trail, stored under the end of its chain, where the next call of the conversation finds it."""

import msgspec

from shared.redis import keys
from shared.redis.store import Script, Store
from workers.pipeline.cache import trail as trails
from workers.pipeline.cache.trail import Trail
from workers.pipeline.history.chain import History

SEARCHED_BLOCKS = 2000
LINKED_BLOCKS = 24
SHORT_LIFE_SECONDS = 86400  # For a trail that a later call has replaced, or that is unlikely to have a later call.

# ARGV: the prefix of trails, that of links, then digests and links in hex, oldest first and ending together, and
# whether to write. A trail's `idle` field names its call until another follows, which is what stops the pings.
_FIND = Script("""
local function at(list, back) return list:sub(#list - 32 * back - 31, #list - 32 * back) end
local extended, linked = {}, {}
for back = 0, #ARGV[3] / 32 - 1 do
  local key = ARGV[1] .. at(ARGV[3], back)
  if redis.call('EXISTS', key) == 1 then
    extended = redis.call('HMGET', key, 'trail', 'renewed')
    if ARGV[5] == '1' then redis.call('HDEL', key, 'idle') end
    break
  end
  local target = #linked == 0 and back < #ARGV[4] / 32 and redis.call('GET', ARGV[2] .. at(ARGV[4], back))
  if target then linked = redis.call('HMGET', ARGV[1] .. target, 'trail', 'renewed') end
end
return {extended[1] or '', extended[2] or '', linked[1] or '', linked[2] or ''}
""")
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Trail).decode


class Trails:
    def __init__(self, store: Store, life_seconds: float) -> None:
        self._store = store
        self._life = max(1, round(life_seconds))
        self._short_life = min(self._life, SHORT_LIFE_SECONDS)

    async def find(self, tenant: str, history: History, *, moves_on: bool) -> Trail | None:
        """The trail of the call before this one. It nearly always ended just before the last reply."""
        prefixes = keys.TRAIL(tenant), keys.LINK(tenant)

        async def search(start: int, links: bytes) -> list[bytes]:
            digests = b"".join(history.chain[max(history.head, start) :])
            found: list[bytes] = await self._store.run(_FIND, [], *prefixes, digests.hex(), links.hex(), int(moves_on))
            return found

        blocks = len(history.blocks)
        if history.asked and (found := await search(history.asked - 1, b""))[0]:
            return _renewed(*found[:2])
        ends = range(max(history.head, blocks - LINKED_BLOCKS) + 1, blocks + 1) if history.answered else ()
        found = await search(blocks - SEARCHED_BLOCKS, b"".join([trails.link(history, end) for end in ends]))
        return trails.likelier(history, _renewed(*found[:2]), _renewed(*found[2:]))

    def save(self, tenant: str, request_id: str, history: History, trail: Trail, before: Trail | None) -> None:
        key = _key(tenant, trail.end)
        if before and before.end != trail.end:
            self._store.tell("HDEL", _key(tenant, before.end), "idle")
            if slim := trails.superseded(before):
                self._store.tell("HSET", _key(tenant, before.end), "trail", _encode(slim))
            self._store.tell("EXPIRE", _key(tenant, before.end), self._short_life)
        self._store.tell("HSET", key, "trail", _encode(trail), "idle", request_id, "renewed", "")
        self._store.tell("EXPIRE", key, self._short_life if trail.ending == "one-off" else self._life)
        # The next call may leave out a passing note at the end, but it will have the reply before that.
        for link in filter(None, (trails.link(history, trail.blocks), trail.reply)):
            self._store.tell("SET", keys.LINK(tenant, link.hex()), trail.end.hex(), "EX", self._short_life)

    async def is_idle(self, tenant: str, trail: Trail, request_id: str) -> bool:
        """Whether no call, on any worker, has followed this one."""
        return bool(await self._store.ask("HGET", _key(tenant, trail.end), "idle") == request_id.encode())

    def renew(self, tenant: str, trail: Trail, times: tuple[float, float]) -> None:
        self._store.tell("HSET", _key(tenant, trail.end), "renewed", _encode(times))


def _key(tenant: str, end: bytes) -> str:
    return keys.TRAIL(tenant, end.hex())


def _renewed(stored: bytes, renewed: bytes) -> Trail | None:
    trail = _decode(stored) if stored else None
    if trail and renewed and trail.target in trail.warmth:
        began, answered = msgspec.msgpack.decode(renewed)
        warmth = trail.warmth[trail.target]
        trail.warmth[trail.target] = msgspec.structs.replace(
            warmth, used_at=began, answered_at=answered, head_used_at=began
        )
    return trail
