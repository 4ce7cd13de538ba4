"""The prefixes that a tenant has lately sent, and for each head a tally of those that came back."""

from collections.abc import Callable

from shared.redis import keys
from shared.redis.link import hash_of
from shared.redis.store import Script, Store
from workers.pipeline.cache import sightings
from workers.pipeline.cache.sightings import Seen, Sightings, Tally
from workers.pipeline.cache.stability import Outlook
from workers.pipeline.cache.trail import Trail
from workers.pipeline.history.chain import History

PATIENCE = 3  # A conversation counts as over once it has waited this many times its last gap, until it goes on.
_SEEN: tuple[Seen, ...] = ("new", "pending", "again")

# KEYS: the notes that await a next call. ARGV: the prefix of tallies, that of prefixes, the time, a prefix's life.
# A prefix holds "UNTIL|NOTE". Tallies are halved as they fill, so that old habits fade.
_COMMON = """
local two_days = 172800
local function count(note, outcome)
  local label, owners = note:match('([^|]*)|([^|]*)')
  for owner in owners:gmatch('%S+') do
    local key = ARGV[1] .. owner
    if redis.call('HINCRBY', key, outcome .. label, 1) >= 64 and outcome == '>' then
      local back = tonumber(redis.call('HGET', key, '<' .. label) or 0)
      redis.call('HSET', key, '>' .. label, 32, '<' .. label, math.floor(back / 2))
    end
    redis.call('EXPIRE', key, two_days)
  end
end
local function leave(digest, note)
  redis.call('SET', ARGV[2] .. digest, (ARGV[3] + ARGV[4]) .. '|' .. note, 'EX', math.ceil(ARGV[4]))
end
"""

# Further ARGV: the head, its family, its kind, and the digests.
_SIGHT = Script(f"""{_COMMON}
for _, note in ipairs(redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', '(' .. ARGV[3], 'LIMIT', 0, 32)) do
  redis.call('ZREM', KEYS[1], note)
  count(note, '>')
end
local states = ''
for digest in ARGV[8]:gmatch('%S+') do
  local expiry, note = (redis.call('GET', ARGV[2] .. digest) or '0|'):match('([^|]*)|(.*)')
  local state = tonumber(expiry) < tonumber(ARGV[3]) and 0 or note == '' and 1 or 2
  if state == 2 then count(note, '<') end
  leave(digest, '')
  states = states .. state
end
local function tally(n) return redis.call('HGETALL', ARGV[1] .. ARGV[n]) end
return {{states, tally(5), tally(6), tally(7)}}
""")

# Further ARGV: the note that awaited this call, the one that awaits the next and until when, then digests and notes.
_LEAVE = f"""{_COMMON}
if ARGV[5] ~= '' then
  if redis.call('ZREM', KEYS[1], ARGV[5]) == 1 then count(ARGV[5], '>') end
  count(ARGV[5], '<')
end
if ARGV[6] ~= '' then
  redis.call('ZADD', KEYS[1], ARGV[7], ARGV[6])
  redis.call('EXPIRE', KEYS[1], two_days)
end
for n = 8, #ARGV, 2 do
  leave(ARGV[n], ARGV[n + 1])
  count(ARGV[n + 1], '>')
end
"""


class SightingLog:
    def __init__(self, store: Store, clock: Callable[[], float]) -> None:
        self._store = store
        self._clock = clock

    async def sight(self, tenant: str, history: History, smallest: float, life: float) -> Sightings:
        """Which of this call's prefixes were sent in the last `life` seconds. Each of those counts as come back."""
        if not (digests := sightings.digests(history, smallest)):
            return Sightings()
        head = sightings.head_of(history)
        arguments = (*self._common(tenant, life), *head, " ".join(digests.values()))
        states, own, family, kind = await self._store.run(_SIGHT, [keys.AWAITED(tenant)], *arguments)
        seen = {length: _SEEN[int(state)] for length, state in zip(digests, states.decode(), strict=True)}
        return Sightings(head, digests, seen, _tallies(own), _tallies(family), _tallies(kind))

    def leave(self, tenant: str, outlook: Outlook, trail: Trail, last: Trail | None, life: float) -> None:
        """Only a call that was answered counts as sent."""
        answered = last.awaited if last else ""
        if not (outlook.notes or trail.awaited or answered):
            return
        deadline = self._clock() + (PATIENCE * (trail.at - last.at) if last else 0)
        notes = [item for pair in outlook.notes.items() for item in pair]
        arguments = (*self._common(tenant, life), answered, trail.awaited, deadline)
        self._store.tell("EVAL", _LEAVE, 1, keys.AWAITED(tenant), *arguments, *notes)

    def _common(self, tenant: str, life: float) -> tuple[str, str, float, float]:
        return keys.TALLY(tenant), keys.SIGHTED(tenant), self._clock(), life


def _tallies(fields: list[bytes]) -> dict[str, Tally]:
    counts = {name: int(count) for name, count in hash_of(fields).items()}
    return {name[1:]: Tally(sent, counts.get(f"<{name[1:]}", 0)) for name, sent in counts.items() if name[0] == ">"}
