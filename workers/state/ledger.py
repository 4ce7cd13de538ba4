"""The ledger: for each tool result of a history, the edit with which it was first sent."""

import asyncio
import secrets
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

from shared.redis import keys
from shared.redis.store import Script, Store
from workers.pipeline.edits.anchor import Anchored, Entry, Known, lacking, results
from workers.pipeline.history.chain import History

VISIT_RESULTS = 2000  # Redis serves nobody else during a visit, and this many take it about 15 ms.

# Redis loses writes from some moment on, so a worker's own count of its visits falls if any that it saw are lost.
# KEYS: that count. ARGV: what it should be, and its life in ms; the prefixes of entries, of pointers to a result's
# latest edit and of those to its first; their life in ms; and for each result two digests in hex: the chain's, and
# its own.
_VISIT = """
local visits = tonumber(redis.call('GET', KEYS[1]) or 0)
if visits < tonumber(ARGV[1]) then return false end
local function count_visit()
  if redis.pcall('SET', KEYS[1], visits + 1, 'PX', ARGV[2]).ok then visits = visits + 1 end
end
local function renewed(key) return redis.call('GETEX', key, 'PX', ARGV[6]) end
local function digests(n) return ARGV[7]:sub(n * 64 - 63, n * 64 - 32), ARGV[7]:sub(n * 64 - 31, n * 64) end
"""

# Gives, for each result, its entry here, its first and its latest, with 0 for none.
_READ = Script(f"""{_VISIT}
if #ARGV[7] > 0 then count_visit() end
local found = {{}}
for n = 1, #ARGV[7] / 64 do
  local chain, own = digests(n)
  local entry, first, latest = renewed(ARGV[3] .. chain), renewed(ARGV[5] .. own), renewed(ARGV[4] .. own)
  if entry or latest == first then latest = false end
  if entry then first = false end
  found[n] = {{entry or 0, first == '' and '' or first and renewed(ARGV[3] .. first) or 0,
    latest and redis.call('GET', ARGV[3] .. latest) or 0}}
end
return {{visits, found}}
""")

# The first write wins. Later entries may refer to earlier ones, so this stops at the first that lost.
# ARGV goes on with the entries. KEYS goes on with the epoch, which must exist for older workers to trust their own.
_WRITE = Script(f"""{_VISIT}
if visits == 0 then redis.call('SET', KEYS[2], KEYS[1], 'NX') end
redis.call('SET', KEYS[1], visits + 1, 'PX', ARGV[2])
for n = 1, #ARGV - 7 do
  local chain, own = digests(n)
  local entry = ARGV[7 + n]
  if redis.call('SET', ARGV[3] .. chain, entry, 'NX', 'PX', ARGV[6]) then
    redis.call('SET', ARGV[5] .. own, entry == '' and '' or chain, 'NX', 'PX', ARGV[6])
    if entry ~= '' then redis.call('SET', ARGV[4] .. own, chain, 'PX', ARGV[6]) end
  elseif redis.call('GET', ARGV[3] .. chain) ~= entry then
    return {{visits + 1, 0}}
  end
end
return {{visits + 1, 1}}
""")


class _Remembered(NamedTuple):
    """A conversation's entries, kept with its digests."""

    entries: dict[int, Entry]
    chain: list[bytes]
    witness: str
    until: float


class Reading(NamedTuple):
    known: Known
    witness: str  # What was read counts only while this is the ledger's.
    until: float


class Ledger:
    """Entries never change, so a worker remembers them, and reads them again now and then to renew their life."""

    def __init__(self, store: Store, life_seconds: float) -> None:
        self._store = store
        self._memory_seconds = min(600, life_seconds / 10)
        self._life_ms = round((life_seconds + self._memory_seconds) * 1000)
        self._witness = _new_witness()
        self._visits = 0

    async def read(self, tenant: str, history: History, *, hopeful: bool) -> Reading:
        """`hopeful` takes new results to have no entry yet, since writing theirs will show if they have."""
        while True:
            witness = self._witness
            entries, until = self._recall(history)
            unknown = lacking(history, entries)
            if not results(history) or (hopeful and unknown and unknown[0] >= history.answered):
                return Reading(Known(entries), witness, until)
            found = await self._read_all(witness, tenant, history, unknown)
            if found is not None:
                return Reading(_known(entries, unknown, found), witness, until)

    async def send_pending(self) -> None:
        """Let Redis look up the rest of the call's state while its new results are compressed."""
        await asyncio.sleep(0)
        self._store.flush()

    async def write(self, tenant: str, history: History, reading: Reading, anchored: Anchored) -> bool:
        """False if the ledger holds something else."""
        new = anchored.new
        for indexes in _slices(list(new)):
            if not await self._visit(_WRITE, reading.witness, tenant, history, indexes, *map(new.__getitem__, indexes)):
                return False
        history.memo[Ledger] = _Remembered(anchored.entries, history.chain, reading.witness, reading.until)
        return True

    def _recall(self, history: History) -> tuple[dict[int, Entry], float]:
        """The entries that this worker remembers, and until when it may."""
        last: _Remembered | None = history.memo.get(Ledger)
        now = time.monotonic()
        if not last or last.witness != self._witness or now > last.until:
            return {}, now + self._memory_seconds
        chain = history.chain
        if chain[len(last.chain) - 1 : len(last.chain)] == last.chain[-1:]:
            return last.entries, last.until
        shared = (index for index in last.entries if index < len(chain) and chain[index] == last.chain[index])
        return {index: last.entries[index] for index in shared}, last.until

    async def _read_all(self, witness: str, tenant: str, history: History, indexes: list[int]) -> list[Any] | None:
        """Newest first. Writes go oldest first, so whatever was written before an entry that is seen is seen too."""
        found: list[Any] = []
        for some in reversed(_slices(indexes) or [[]]):  # Even an empty visit shows whether writes were lost.
            rows = await self._visit(_READ, witness, tenant, history, some)
            if rows is None:
                return None
            found = rows + found
        return found

    async def _visit(
        self, script: Script, witness: str, tenant: str, history: History, indexes: Iterable[int], *entries: Entry
    ) -> Any:
        """What the script gives; None if writes have been lost since this was the witness."""
        if witness != self._witness:
            return None
        digests = b"".join([history.chain[index] + history.blocks[index].digest for index in indexes])
        count = (self._visits, round(2000 * self._memory_seconds) + 60_000)
        names = (keys.EDIT(tenant), keys.RESULT(tenant), keys.FIRST_EDIT(tenant), self._life_ms, digests.hex())
        answer = await self._store.run(script, [witness, keys.LEDGER_EPOCH], *count, *names, *entries)
        if witness != self._witness:
            return None
        if not answer:
            self._forget()
            return None
        self._visits = max(self._visits, answer[0])
        return answer[1]

    def _forget(self) -> None:
        self._witness = _new_witness()
        self._visits = 0


def _slices(indexes: list[int]) -> list[list[int]]:
    return [indexes[start : start + VISIT_RESULTS] for start in range(0, len(indexes), VISIT_RESULTS)]


def _new_witness() -> str:
    return keys.ledger_witness(secrets.token_hex(8))


def _known(remembered: dict[int, Entry], unknown: list[int], found: list[list[Any]]) -> Known:
    def column(number: int) -> dict[int, Entry]:
        return {index: row[number] for index, row in zip(unknown, found, strict=True) if row[number] != 0}

    entries = remembered | column(0)
    return Known(entries, first=column(1), latest=column(2), sent=max(entries, default=-1) + 1)
