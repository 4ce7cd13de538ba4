"""The ledger: for each tool result of a history, the edit with which it was first sent."""

import asyncio
import secrets
import time

from shared.redis import keys
from shared.redis.store import Script, Store
from workers.pipeline.edits.anchor import Entry, Known, results
from workers.pipeline.history.chain import History

REMEMBERED_BYTES = 32 << 20

# ARGV: the prefix of entries, that of pointers, their life in ms, and for each result its two digests in hex: the
# chain's, and its own. A pointer leads from a result's own digest to its latest edit, for when the chain breaks.
_READ = Script("""
local found = {}
for at = 1, #ARGV[4], 64 do
  local pointer = ARGV[2] .. ARGV[4]:sub(at + 32, at + 63)
  local entry, elsewhere = redis.call('GETEX', ARGV[1] .. ARGV[4]:sub(at, at + 31), 'PX', ARGV[3]), false
  if entry ~= '' then
    local chain = redis.call('GETEX', pointer, 'PX', ARGV[3])
    if chain and not entry then elsewhere = redis.call('GET', ARGV[1] .. chain) end
  end
  found[#found + 1] = {entry or 0, elsewhere or 0}
end
return found
""")

# The first write wins. Later entries may refer to earlier ones, so this stops at the first that lost, and gives it.
# ARGV: as above, then the epoch that the entries were worked out in, and the entries.
_WRITE = Script("""
if redis.call('GET', KEYS[1]) ~= ARGV[5] then return {-1, ''} end
for n = 6, #ARGV do
  local at = (n - 6) * 64
  local chain = ARGV[4]:sub(at + 1, at + 32)
  if redis.call('SET', ARGV[1] .. chain, ARGV[n], 'NX', 'PX', ARGV[3]) then
    if ARGV[n] ~= '' then redis.call('SET', ARGV[2] .. ARGV[4]:sub(at + 33, at + 64), chain, 'PX', ARGV[3]) end
  else
    local first = redis.call('GET', ARGV[1] .. chain)
    if first ~= ARGV[n] then return {n - 6, first} end
  end
end
return {#ARGV - 5, ''}
""")


class Ledger:
    """Entries never change, so a worker remembers them, and reads them again now and then to renew their life."""

    def __init__(self, store: Store, life_seconds: float) -> None:
        self._store = store
        self._memory_seconds = min(600, life_seconds / 10)
        self._life_ms = round((life_seconds + self._memory_seconds) * 1000)
        self._epoch: bytes | None = None  # Changes when Redis has lost its data, which memory must not outlive.
        self._forget()

    async def read(self, tenant: str, history: History, *, to_write: bool) -> Known:
        if not (wanted := results(history)):
            return Known()
        if self._size > REMEMBERED_BYTES or time.monotonic() > self._forget_at:
            self._forget()
        remembered = self._entries.get(tenant, {})
        chain = history.chain
        known = Known({index: entry for index in wanted if (entry := remembered.get(chain[index])) is not None})
        lacking = [index for index in wanted if index not in known.entries]
        if to_write and self._epoch and lacking and lacking[0] >= history.answered:
            return known  # Only new results are lacking, and writing them will show whether they are new.
        before = self._epoch
        reading = self._store.run(_READ, [], *self._arguments(tenant, history, lacking))
        epoch, found = await asyncio.gather(self._store.ask("GET", keys.LEDGER_EPOCH), reading)
        if epoch is None:
            await self._store.ask("SET", keys.LEDGER_EPOCH, secrets.token_hex(8), "NX")
        if epoch is None or epoch != before:
            self._epoch = epoch
            self._forget()
            return await self.read(tenant, history, to_write=to_write)
        for index, (entry, elsewhere) in zip(lacking, found, strict=True):
            if entry != 0:
                known.entries[index] = self._remember(tenant, chain[index], entry)
            elif elsewhere:
                known.elsewhere[index] = elsewhere
        return known

    async def send_pending(self) -> None:
        """Let Redis look up the rest of the call's state while its new results are compressed."""
        await asyncio.sleep(0)
        self._store.flush()

    async def write(self, tenant: str, history: History, new: dict[int, Entry]) -> bool:
        """False if the ledger holds something else, which the next `read` will give."""
        indexes = list(new)
        arguments = self._arguments(tenant, history, indexes)
        count, first = await self._store.run(_WRITE, [keys.LEDGER_EPOCH], *arguments, self._epoch or b"", *new.values())
        if count < 0:
            self._epoch = None
            return False
        for index, entry in zip(indexes, [*list(new.values())[:count], first], strict=False):
            self._remember(tenant, history.chain[index], entry)
        return bool(count == len(new))

    def _arguments(self, tenant: str, history: History, indexes: list[int]) -> tuple[str, str, int, str]:
        digests = b"".join([history.chain[index] + history.blocks[index].digest for index in indexes])
        return keys.EDIT(tenant), keys.RESULT(tenant), self._life_ms, digests.hex()

    def _remember(self, tenant: str, chain: bytes, entry: Entry) -> Entry:
        self._entries.setdefault(tenant, {})[chain] = entry
        self._size += len(entry) + 150
        return entry

    def _forget(self) -> None:
        self._entries: dict[str, dict[bytes, Entry]] = {}
        self._size = 0
        self._forget_at = time.monotonic() + self._memory_seconds
