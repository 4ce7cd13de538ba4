"""Targets that have just failed, which every worker tries last for a while."""

from collections.abc import Sequence

from shared.redis import keys
from shared.redis.store import Store
from shared.redis.values import Values
from workers.pipeline.target import Target
from workers.transports.failure import Failure

LONGEST_SECONDS = 3600


class Cooldowns:
    def __init__(self, store: Store) -> None:
        self._store = store

    def among(self, tenant: str, targets: Sequence[Target]) -> Values[frozenset[str]]:
        """The lanes of those that are cooling down, for every tenant or for this one."""
        lanes = [target.lane for target in targets] if len(targets) > 1 else []  # An only target is tried anyway.
        places = {key: (key, lane) for lane in lanes for key in (keys.cooldown(lane), keys.OWN_COOLDOWN(tenant, lane))}
        return Values(self._store, places, self._cooling)

    def begin(self, tenant: str, target: Target, failure: Failure, usual_seconds: float) -> None:
        """Most faults move only the tenant that met them. Others' calls may be served, and their caches are there."""
        if failure.is_about_request:
            return
        key = keys.cooldown(target.lane) if failure.is_about_everyone else keys.OWN_COOLDOWN(tenant, target.lane)
        seconds = usual_seconds if failure.retry_after is None else failure.retry_after
        milliseconds = max(1, round(min(seconds, LONGEST_SECONDS) * 1000))
        self._store.tell("SET", key, milliseconds, "PX", milliseconds)

    def _cooling(self, found: list[tuple[tuple[str, str], bytes]]) -> frozenset[str]:
        for (key, _), milliseconds in found:
            self._store.tell("PEXPIRE", key, milliseconds, "LT")  # A clock that stepped back has lengthened it.
        return frozenset([lane for (_, lane), _ in found])
