"""How tools and system prompts were first sent, and so are sent again. Like the ledger, it is not optional."""

from cachetools import TTLCache

from shared import wire
from shared.config.savings import Cache
from shared.redis import keys
from shared.redis.store import Script, Store
from workers.pipeline.edits import mend, tool_order
from workers.pipeline.edits.mend import Mend
from workers.pipeline.edits.tool_order import Order
from workers.pipeline.history.chain import History
from workers.pipeline.history.request import Request

REMEMBERED_BYTES = 4 << 20
MEMORY_SECONDS = 600
UNUSED_SYSTEM_SECONDS = 7200  # Most prompts that no second call has needed by then were a one-off's.

# The first write wins. ARGV: an order, its life, and whether to write.
_ORDER = Script("""
local first = redis.call('GETEX', KEYS[1], 'EX', ARGV[2])
if not first and ARGV[3] == '1' then redis.call('SET', KEYS[1], ARGV[1], 'EX', ARGV[2]) end
return first or ARGV[1]
""")

# Gives each entry, or '', and the system prompt of the latest before the last. ARGV: the prompts' prefix, and a life.
# A value is renewed once a tenth of its life has passed, to spare Redis's log.
_MENDS = Script("""
local function read(key)
  local value = redis.call('GET', key)
  if value and redis.call('TTL', key) < ARGV[2] / 1.1 then redis.call('EXPIRE', key, ARGV[2]) end
  return value or ''
end
local found, system = {}, ''
for n, key in ipairs(KEYS) do
  found[n] = read(key)
  if n < #KEYS and found[n] ~= '' then system = found[n]:match('"(%x*)"') end
end
return {found, read(ARGV[1] .. system)}
""")

# Writes an entry unless it has changed since it was read. ARGV: as it was, as it is to be, and its life.
_SWAP = Script("""
if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[2], 'EX', ARGV[3])
return 1
""")


class FirstSent:
    def __init__(self, store: Store, settings: Cache) -> None:
        self._store = store
        self._mends = settings.mend
        self._life = max(1, round(settings.ledger_seconds * 1.1))
        memory_seconds = min(MEMORY_SECONDS, settings.ledger_seconds / 10)
        self._orders: TTLCache[tuple[bytes, str], Order] = TTLCache(REMEMBERED_BYTES, memory_seconds, getsizeof=_size)

    async def steadied(self, tenant: str, history: History, *, writes: bool) -> History:
        """The history as a steadier client would have sent it. All later stages take it for the client's."""
        if len(history.tools) > 1:
            given = tool_order.order_of(history)
            if (first := await self._first_order(tenant, given, writes=writes)) != given:
                history = _rewritten(history, tool_order.in_order(history, first))
        if self._mends and (places := mend.places(history)):
            history = _rewritten(history, await self._mended(tenant, history, places, writes=writes))
        return history

    async def _first_order(self, tenant: str, given: Order, *, writes: bool) -> Order:
        """An order never changes, so a worker asks only to renew its life, or when another Redis may lack it."""
        key = keys.TOOL_ORDER(tenant, tool_order.set_of(given))
        if known := self._orders.get((self._store.server, key)):
            return known
        first: Order = await self._store.run(_ORDER, [key], given, self._life, int(writes))
        if writes and _size(first) <= REMEMBERED_BYTES:
            self._orders[self._store.server, key] = first
        return first

    async def _mended(self, tenant: str, history: History, places: dict[int, str], *, writes: bool) -> Request:
        """Where another worker wrote the last turn's entry meanwhile, start again from that."""
        names = [keys.MEND(tenant, place) for place in places.values()]
        while True:
            found, first = await self._store.run(_MENDS, names, keys.SYSTEM(tenant), self._life)
            known = {at: Mend(*wire.loads(entry)) for at, entry in zip(places, found, strict=True) if entry}
            request, entry, system = mend.mend(history, known, first)
            if not writes or not entry:
                return request
            if system and entry.system:
                life = min(self._life, UNUSED_SYSTEM_SECONDS)
                self._store.tell("SET", keys.SYSTEM(tenant, entry.system), system, "NX", "EX", life)
            if await self._store.run(_SWAP, names[-1:], found[-1], wire.dumps(list(entry)), self._life):
                return request


def _rewritten(history: History, request: Request) -> History:
    return history if request is history.request else history.rewritten(request, FirstSent)


def _size(order: Order) -> int:
    return len(order) + 300
