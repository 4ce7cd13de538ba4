"""Puts a gateway together, for a worker, its batches, a replay or a test."""

import time
from collections.abc import Callable

from shared.config.savings import Level
from shared.config.settings import Config
from shared.redis.store import Store
from workers.gateway import Gateway
from workers.serving.embeddings import Embeddings
from workers.serving.exchange import Sender
from workers.serving.failover import Failover
from workers.serving.keep_warm import KeepWarm
from workers.serving.prepare import Preparer
from workers.serving.recorder import Recorder
from workers.spending.budgets import Budgets
from workers.spending.meter import Meter
from workers.state.conversations import Conversations
from workers.state.ledger import Ledger
from workers.targets.catalog import Catalog
from workers.transports.http import HttpClient
from workers.transports.switch import Switch


def build_gateway(
    config: Config,
    store: Store,
    meter: Meter,
    default_level: Level = "safe",
    clock: Callable[[], float] = time.time,
    *,
    earlier: Gateway | None = None,
    confirms_reasoning: bool = True,
) -> Gateway:
    """`clock` is the time by which caches expire. A replay brings its own.

    After a reload, the gateway shares the connections of the `earlier` one, whose calls go on.
    """
    transport = earlier.sender.transport if earlier else Switch(HttpClient(config.limits))
    conversations = Conversations(config, store, clock)
    ledger = Ledger(store, config.cache.ledger_seconds)
    catalog = Catalog(config, transport, clock)
    preparer = Preparer(config, catalog, ledger, conversations, default_level, clock)
    budgets = Budgets(config, store, clock)
    recorder = Recorder(budgets, conversations, meter)
    keep_warm = KeepWarm(config, transport, recorder, conversations, clock)
    sender = Sender(
        transport=transport,
        recorder=recorder,
        prefixes=conversations.prefixes,
        headroom=conversations.headroom,
        keep_warm=keep_warm,
        clock=clock,
        saved_context=conversations.saved_context,
        keep_alive_seconds=config.limits.keep_alive_seconds,
        confirms_reasoning=confirms_reasoning,
    )
    failover = Failover(config.failover, conversations.cooldowns)
    embeddings = Embeddings(
        catalog=catalog,
        cooldowns=conversations.cooldowns,
        headroom=conversations.headroom,
        failover=failover,
        budgets=budgets,
        transport=transport,
        meter=meter,
        clock=clock,
    )
    return Gateway(config, store, preparer, sender, failover, embeddings)
