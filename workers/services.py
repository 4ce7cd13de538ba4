"""Everything of a worker's that does I/O, in one place."""

import time
from collections.abc import Callable

from shared.config.settings import Config
from shared.redis.store import Store
from workers.state.budgets import Budgets
from workers.state.gap_log import GapLog
from workers.state.ledger import Ledger
from workers.state.meter import Meter
from workers.state.prefixes import Prefixes
from workers.state.saved_context import SavedContext
from workers.state.trails import Trails
from workers.targets.catalog import Catalog
from workers.transports.http import Upstream


class Services:
    """`clock` is the time by which caches expire. A replay brings its own."""

    def __init__(self, config: Config, store: Store, clock: Callable[[], float] = time.time) -> None:
        self.config = config
        self.store = store
        self.clock = clock
        self.shortest_ttl = min(provider.cache_ttl_seconds for provider in config.providers.values())
        life = config.cache.ledger_days * 86400
        self.ledger = Ledger(store, life)
        self.trails = Trails(store, life)
        self.saved_context = SavedContext(store, life)
        self.gaps = GapLog(store, clock, fresh_seconds=self.shortest_ttl / 10)
        self.prefixes = Prefixes(store, clock)
        self.budgets = Budgets(config, store, clock)
        self.catalog = Catalog(config, clock)
        self.meter = Meter(store)
        self.upstream = Upstream(config.limits)

    async def close(self) -> None:
        self.meter.flush()
        await self.upstream.session.close()
