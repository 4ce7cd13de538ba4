"""Targets that have just failed, which every worker tries last for a while."""

from collections.abc import Sequence

from shared.redis import keys
from shared.redis.store import Store
from workers.pipeline.target import Target

LONGEST_SECONDS = 3600


async def cooling(store: Store, targets: Sequence[Target]) -> set[str]:
    if len(targets) == 1:
        return set()  # It is tried anyway.
    found = await store.ask("MGET", *(keys.cooldown(target.id) for target in targets))
    return {target.id for target, value in zip(targets, found, strict=True) if value}


def begin(store: Store, target: Target, seconds: float) -> None:
    store.tell("SET", keys.cooldown(target.id), 1, "PX", max(1, round(min(seconds, LONGEST_SECONDS) * 1000)))
