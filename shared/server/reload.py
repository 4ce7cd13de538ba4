"""Reading the config again, at SIGHUP or at an admin's word. Calls in flight keep the one that they had."""

from collections.abc import Callable

import structlog
from prometheus_client import Gauge

from shared.config.settings import Config, ConfigError
from shared.queue.protocol import Reload, Reloaded
from shared.queue.pubsub import PubSub

# Pools, allowances and exporters are built from these tables once.
FIXED_AT_START = ("limits", "usage", "telemetry")
RELOAD_FAILED = Gauge("kedge_config_reload_failed", "1 while the last good config stands in for a broken one.")
log = structlog.get_logger()


class Reloader:
    def __init__(
        self, pubsub: PubSub, read_config: Callable[[], Config], first: Config, apply: Callable[[Config], None]
    ) -> None:
        self._pubsub = pubsub
        self._read_config = read_config
        self._fixed = {name: getattr(first, name) for name in FIXED_AT_START}
        self._apply = apply

    def on_note(self, note: Reload) -> None:
        self._pubsub.send(note.sender, self.reload(note.call))

    def reload(self, asking: str = "") -> Reloaded:
        try:
            wanted = self._read_config()
        except Exception as raised:  # No file may take a running gateway down.
            fault = str(raised) if isinstance(raised, ConfigError) else f"reading it raised {type(raised).__name__}"
            log.error("config is broken, so the last good one stays", fault=fault)
            RELOAD_FAILED.set(1)
            return Reloaded(asking, self._pubsub.name, fault=fault)
        needs_restart = [name for name, table in self._fixed.items() if getattr(wanted, name) != table]
        self._apply(wanted.model_copy(update=self._fixed))
        RELOAD_FAILED.set(0)
        log.info("config reloaded")
        if needs_restart:
            log.warning("changes to these tables need a restart", tables=needs_restart)
        return Reloaded(asking, self._pubsub.name, needs_restart=needs_restart)
