"""One usage record for each provider attempt, with its metrics and its log lines."""

import asyncio
from collections import deque
from functools import cache, partial
from typing import Any

import msgspec
import structlog
from prometheus_client import Counter, Gauge

from shared.redis import keys
from shared.redis.store import Store
from shared.usage.record import STREAM_FIELD, Record

MOST_UNSENT = 100_000
ATTEMPTS = Counter("kedge_provider_attempts", "Requests to providers.", ["tenant", "provider", "outcome"])
TOKENS = Counter("kedge_tokens", "Tokens that providers reported.", ["tenant", "kind"])
COLLAPSES = Counter("kedge_cache_collapse", "Cache misses, by cause.", ["tenant", "cause"])
MISSED = Counter("kedge_cache_missed_tokens", "Tokens that those misses lost.", ["tenant", "cause"])
SPENT = Counter("kedge_cost_usd", "Dollars spent at providers, where the price is known or estimated.", ["tenant"])
SAVED = Gauge("kedge_savings_usd", "Dollars saved since this worker began. A write not yet read lowers it.", ["tenant"])
_series = cache(Counter.labels)  # Bounded, as every label comes from the config.
log = structlog.get_logger()


class Meter:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._unsent: deque[bytes] = deque(maxlen=MOST_UNSENT)

    def add(self, record: Record) -> None:
        self._send(msgspec.msgpack.encode(record))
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

    async def resend(self) -> None:
        """Keep offering Redis the records that it could not take. The aggregator counts each id once."""
        while True:
            await asyncio.sleep(1)
            self.flush()

    def flush(self) -> None:
        for _ in range(min(len(self._unsent), 5000)):
            self._send(self._unsent.popleft())

    def _send(self, encoded: bytes) -> None:
        self._store.ask("XADD", keys.USAGE, "*", STREAM_FIELD, encoded).add_done_callback(partial(self._sent, encoded))

    def _sent(self, encoded: bytes, result: asyncio.Future[Any]) -> None:
        if result.exception():
            self._unsent.append(encoded)
