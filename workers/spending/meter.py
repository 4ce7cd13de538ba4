"""One usage record for each provider attempt, with its metrics and its log lines.

An estimate is stored before the attempt, and replaced after it. If the worker dies between, `reaper` meters that.
"""

import asyncio
import secrets
from functools import cache
from typing import Any

import msgspec
import structlog
from prometheus_client import Counter, Gauge

from shared.redis import keys, presence
from shared.redis.store import Store
from shared.usage.record import STREAM_FIELD, Record

BEAT_SECONDS = 1
ATTEMPTS = Counter("kedge_provider_attempts", "Requests to providers.", ["tenant", "provider", "outcome"])
TOKENS = Counter("kedge_tokens", "Tokens that providers reported.", ["tenant", "kind"])
COLLAPSES = Counter("kedge_cache_collapse", "Cache misses, by cause.", ["tenant", "cause"])
MISSED = Counter("kedge_cache_missed_tokens", "Tokens that those misses lost.", ["tenant", "cause"])
SPENT = Counter("kedge_cost_usd", "Dollars spent at providers, where the price is known or estimated.", ["tenant"])
SAVED = Gauge("kedge_savings_usd", "Dollars saved since this worker began. A write not yet read lowers it.", ["tenant"])
_series = cache(Counter.labels)  # Bounded, as every label comes from the config.
log = structlog.get_logger()

# KEYS: the attempts, the usage stream, and the reaper's mark. ARGV: the attempt, the stream's field, the record.
# The aggregator counts each id once, so this may be sent again. A full Redis allows a script that begins by deleting.
_END = """
redis.call('HDEL', KEYS[1], ARGV[1])
if redis.call('EXISTS', KEYS[3]) == 0 then redis.call('XADD', KEYS[2], '*', ARGV[2], ARGV[3]) end
"""


class Meter:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._name = secrets.token_hex(6)
        self._estimates: dict[str, bytes] = {}  # Of the attempts under way.
        self._was_refused = False

    def begin(self, estimate: Record) -> None:
        """Redis is written to before the provider is, and nothing waits for its answer."""
        attempt = self._field(estimate)
        self._estimates[attempt] = msgspec.msgpack.encode(msgspec.structs.replace(estimate, outcome="failed"))
        self._store_estimate(attempt)
        self._store.flush()

    def add(self, record: Record) -> None:
        """The record has the id of its estimate, if it had one."""
        attempt = self._field(record)
        self._estimates.pop(attempt, None)
        places = (keys.ATTEMPTS, keys.USAGE, keys.reaped(attempt))
        self._store.journal.send("EVAL", _END, 3, *places, attempt, STREAM_FIELD, msgspec.msgpack.encode(record))
        _series(ATTEMPTS, record.tenant, record.provider, record.outcome).inc()
        for kind in ("input", "cache_read", "cache_write", "output"):
            if count := getattr(record.tokens, kind):
                _series(TOKENS, record.tenant, kind).inc(count)
        if record.cost_usd is not None:
            _series(SPENT, record.tenant).inc(record.cost_usd)
            if record.baseline_usd is not None:
                SAVED.labels(record.tenant).inc(record.baseline_usd - record.cost_usd)
        names = {"request_id": record.request_id, "tenant": record.tenant, "conversation": record.conversation}
        target = f"{record.provider}/{record.target_model}"
        miss = record.miss
        result = {"outcome": record.outcome, "status": record.status, "miss": miss and miss.cause}
        log.info("attempt", **names, shape=record.shape, target=target, **result)
        if miss:
            _series(COLLAPSES, record.tenant, miss.cause).inc()
        if miss and miss.tokens:
            _series(MISSED, record.tenant, miss.cause).inc(miss.tokens)
            log.info("cache miss", **names, **msgspec.structs.asdict(miss))

    async def beat(self) -> None:
        """Show the reaper that the attempts under way have a worker, and store them again if Redis may lack them."""
        replaced_at = self._store.replaced_at
        while True:
            await asyncio.sleep(BEAT_SECONDS)
            if self._estimates:
                presence.show(self._store, keys.meter_alive(self._name))
            if self._was_refused or replaced_at != self._store.replaced_at:
                self._was_refused = False
                replaced_at = self._store.replaced_at
                for attempt in self._estimates:
                    self._store_estimate(attempt)

    def _field(self, record: Record) -> str:
        return f"{self._name}:{record.id}"

    def _store_estimate(self, attempt: str) -> None:
        self._store.ask("HSET", keys.ATTEMPTS, attempt, self._estimates[attempt]).add_done_callback(self._answered)

    def _answered(self, answer: asyncio.Future[Any]) -> None:
        if answer.exception():
            self._was_refused = True
