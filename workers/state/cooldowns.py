"""Targets that have just failed, which every worker tries last for a while."""

from collections.abc import Sequence

from shared.redis import keys
from shared.redis.store import Store
from workers.pipeline.target import Target

LONGEST_SECONDS = 3600


class Cooldowns:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def among(self, targets: Sequence[Target]) -> frozenset[str]:
        """The ids of those that are cooling down."""
        if len(targets) == 1:
            return frozenset()  # It is tried anyway.
        found = await self._store.ask("MGET", *(keys.cooldown(target.id) for target in targets))
        return frozenset(target.id for target, value in zip(targets, found, strict=True) if value)

    def begin(self, target: Target, seconds: float) -> None:
        milliseconds = max(1, round(min(seconds, LONGEST_SECONDS) * 1000))
        self._store.tell("SET", keys.cooldown(target.id), 1, "PX", milliseconds)
