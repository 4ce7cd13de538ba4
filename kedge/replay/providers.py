"""A config's providers, each replaced by a simulator on loopback."""

import contextlib
from collections.abc import AsyncIterator, Callable
from functools import cache
from typing import Any

from kedge.simulator.model import Admission, Model
from kedge.simulator.server import Simulator
from shared.config.providers import Provider
from shared.config.settings import Config
from shared.config.simulated import on_simulators
from shared.wire import Json


class RowCache(Model):
    """Caches as a provider's row says that it does, for the model and dialect of each request."""

    def __init__(self, provider: Provider) -> None:
        super().__init__(checks_history=False)
        self._row_for: Callable[[str], Any] = cache(provider.for_model)

    def admit(self, dialect: str, body: Json, now: float, account: str = "") -> Admission:
        row = self._row_for(body["model"])
        if style := row.markers.get(dialect):
            self.caching = "markers" if style == "cache_control" else "explicit"
        else:
            self.caching = "automatic" if row.automatic_cache else "none"
        self.minimum = row.min_prefix_tokens
        self.lifetimes = row.cache_ttl_seconds, row.long_cache_ttl_seconds or row.cache_ttl_seconds
        return super().admit(dialect, body, now, account)


@contextlib.asynccontextmanager
async def simulated(config: Config, clock: Callable[[], float]) -> AsyncIterator[tuple[Config, dict[str, Simulator]]]:
    """The config with no real address, key or tenant left in it, and the simulators by provider."""
    async with contextlib.AsyncExitStack() as running:
        simulators = {}
        for name, provider in config.providers.items():
            simulator = simulators[name] = await running.enter_async_context(Simulator(RowCache(provider)))
            simulator.clock = clock
            simulator.record = False
        offline = on_simulators(config, {name: simulator.url for name, simulator in simulators.items()})
        yield offline.model_copy(update={"tenants": {}}), simulators
