"""Meters the attempts of dead workers, from the estimates that were stored before they began."""

import asyncio
import contextlib
from collections import defaultdict

import structlog
from prometheus_client import Counter
from redis.exceptions import RedisError

from shared.batches.records import DAY
from shared.redis import keys, presence
from shared.redis.store import Script, Store
from shared.usage.record import STREAM_FIELD

PAUSE_SECONDS = 2
REAPED = Counter("kedge_reaped_attempts", "Attempts that were metered as estimates, because their worker died.")
log = structlog.get_logger()

# KEYS: the attempts, the usage stream, and the attempt's mark. ARGV: the attempt, the stream's field, the mark's life.
# A worker that was only frozen finds the mark, and does not meter the attempt again.
_REAP = Script("""
local estimate = redis.call('HGET', KEYS[1], ARGV[1])
if not estimate then return 0 end
redis.call('HDEL', KEYS[1], ARGV[1])
if not redis.call('SET', KEYS[3], 1, 'NX', 'EX', ARGV[3]) then return 0 end
redis.call('XADD', KEYS[2], '*', ARGV[2], estimate)
return 1
""")


async def run(store: Store) -> None:
    while True:
        with contextlib.suppress(RedisError):
            await reap(store)
        await asyncio.sleep(PAUSE_SECONDS)


async def reap(store: Store) -> None:
    attempts = defaultdict(list)
    for attempt in map(bytes.decode, await store.ask("HKEYS", keys.ATTEMPTS)):
        attempts[keys.meter_alive(attempt.partition(":")[0])].append(attempt)
    for meter in await presence.dead(store, attempts):
        if count := sum(await asyncio.gather(*(_reap_one(store, attempt) for attempt in attempts[meter]))):
            REAPED.inc(count)
            log.warning("a dead worker's attempts were metered as estimates", count=count)


async def _reap_one(store: Store, attempt: str) -> int:
    return int(await store.run(_REAP, [keys.ATTEMPTS, keys.USAGE, keys.reaped(attempt)], attempt, STREAM_FIELD, DAY))
