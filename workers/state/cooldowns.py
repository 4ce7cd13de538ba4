"""Targets that have just failed, which every worker tries last for a while."""

from collections.abc import Sequence

from shared.redis import keys
from shared.redis.store import Store
from workers.pipeline.target import Target
from workers.transports.failure import Failure

LONGEST_SECONDS = 3600


class Cooldowns:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def among(self, tenant: str, targets: Sequence[Target]) -> frozenset[str]:
        """The lanes of those that are cooling down, for every tenant or for this one."""
        if len(targets) == 1:
            return frozenset()  # It is tried anyway.
        lanes = {keys.cooldown(target.lane): target.lane for target in targets}
        lanes |= {keys.OWN_COOLDOWN(tenant, target.lane): target.lane for target in targets}
        found = await self._store.ask("MGET", *lanes)
        for key, milliseconds in zip(lanes, found, strict=True):
            if milliseconds:
                self._store.tell("PEXPIRE", key, milliseconds, "LT")  # A clock that stepped back has lengthened it.
        return frozenset(lane for lane, value in zip(lanes.values(), found, strict=True) if value)

    def begin(self, tenant: str, target: Target, failure: Failure, usual_seconds: float) -> None:
        """A rate limit moves only the tenant that met it. Others' calls may still fit, and their caches are there."""
        if failure.is_about_request:
            return
        key = keys.OWN_COOLDOWN(tenant, target.lane) if failure.status == 429 else keys.cooldown(target.lane)
        seconds = usual_seconds if failure.retry_after is None else failure.retry_after
        milliseconds = max(1, round(min(seconds, LONGEST_SECONDS) * 1000))
        self._store.tell("SET", key, milliseconds, "PX", milliseconds)
