"""Each tenant's gaps between calls: a histogram of those that ended, and the start of those that have not."""

import asyncio
from collections import Counter
from collections.abc import Callable
from typing import get_args

from shared.redis import keys
from shared.redis.link import hash_of
from shared.redis.store import Store
from workers.pipeline.cache.gaps import Gaps, Waits, bucket
from workers.pipeline.cache.trail import Ending, Trail

WEEK = 7 * 86400  # This week's and last week's gaps count, so that old habits fade.
MOST_RUNNING = 1000  # Of each ending. Beyond that, the oldest count as conversations that are over.
ENDINGS: tuple[Ending, ...] = get_args(Ending)

# A wait ends once. A call that is tried again after an error, or a fork, finds it already ended.
_END = "if redis.call('ZREM', KEYS[1], ARGV[1]) == 1 then redis.call('HINCRBY', KEYS[2], ARGV[2], 1) end"


class GapLog:
    def __init__(self, store: Store, clock: Callable[[], float], fresh_seconds: float) -> None:
        self._store = store
        self._clock = clock
        self._fresh_seconds = fresh_seconds
        self._known: dict[str, tuple[float, Gaps]] = {}

    def begin(self, tenant: str, trail: Trail) -> None:
        running = keys.WAITING(tenant, trail.ending)
        self._store.tell("ZADD", running, trail.at, trail.end)

    def end(self, tenant: str, trail: Trail, *, is_retry: bool = False) -> None:
        """A retry has the same history as the call that left this trail. Its wait starts again, and is no gap."""
        running = keys.WAITING(tenant, trail.ending)
        if is_retry:
            self._store.tell("ZREM", running, trail.end)
            return
        seconds = self._clock() - trail.at
        self._store.tell("EVAL", _END, 2, running, self._ended(tenant), trail.end, f"{trail.ending} {bucket(seconds)}")
        if seconds > 10 * self._fresh_seconds:
            self._learn(tenant, trail, seconds)

    async def of(self, tenant: str) -> Gaps:
        now = self._clock()
        if known := self._known.get(tenant):
            if now < known[0] + self._fresh_seconds:
                return known[1]
            self._known[tenant] = now, known[1]  # Other calls need not wait for the new figures.
        gaps = await self._load(tenant, now)
        self._known[tenant] = now, gaps
        return gaps

    def _learn(self, tenant: str, trail: Trail, seconds: float) -> None:
        """A cold write is about to go by this gap. To read the log again would cost more with each conversation."""
        if known := self._known.pop(tenant, None):
            read_at, gaps = known
            if waits := gaps[trail.ending].with_return(read_at - trail.at, seconds):
                self._known[tenant] = read_at, {**gaps, trail.ending: waits}

    async def _load(self, tenant: str, now: float) -> Gaps:
        ask = self._store.ask
        lists = [keys.WAITING(tenant, ending) for ending in ENDINGS]
        *over, this_week, last_week, calls, answers, one_offs = await asyncio.gather(
            *(ask("ZREMRANGEBYRANK", key, 0, -MOST_RUNNING - 1) for key in lists),
            *(ask("HGETALL", self._ended(tenant, weeks_ago)) for weeks_ago in (0, 1)),
            *(ask("ZRANGE", key, 0, -1, "WITHSCORES") for key in lists),
        )
        counts: dict[str, Counter[str]] = {ending: Counter(over=n) for ending, n in zip(ENDINGS, over, strict=True)}
        for ending, key, removed in zip(ENDINGS, lists, over, strict=True):
            self._store.tell("HINCRBY", self._ended(tenant), f"{ending} over", removed)
            self._store.tell("ZREMRANGEBYSCORE", key, "-inf", (now // WEEK - 1) * WEEK)
        self._store.tell("EXPIRE", self._ended(tenant), 2 * WEEK)
        for field, count in [*hash_of(this_week).items(), *hash_of(last_week).items()]:
            kind, name = field.split()
            counts.setdefault(kind, Counter())[name] += int(count)
        gaps = {}
        for ending, running in zip(ENDINGS, (calls, answers, one_offs), strict=True):
            abandoned = counts[ending].pop("over")
            ended = {int(name): count for name, count in counts[ending].items()}
            gaps[ending] = Waits(ended, (now - float(start) for start in running[1::2]), abandoned)
        return gaps

    def _ended(self, tenant: str, weeks_ago: int = 0) -> str:
        return keys.GAPS(tenant, str(int(self._clock() // WEEK) - weeks_ago))
