"""A key that shows that its owner lives.

That it has lapsed proves little: Redis may have been away, or its clock may have stepped. So an owner counts as dead
only once it has also let some seconds pass in which Redis answered the asker.
"""

import asyncio
from collections.abc import Collection

from shared.redis.store import Store

LIFE_MS = 3000
LOOKS = 11
LOOK_SECONDS = 0.5


def show(store: Store, key: str, life_ms: int = LIFE_MS) -> None:
    """To be called every second, or more often."""
    store.tell("SET", key, 1, "PX", life_ms)
    store.tell("PEXPIRE", key, life_ms)  # A full Redis refuses the SET, but not this.


async def dead(store: Store, keys: Collection[str]) -> set[str]:
    """Answers at once if all are there. Raises `RedisError` rather than judge across an outage."""
    missing = list(keys)
    for key in missing:
        store.tell("PEXPIRE", key, LIFE_MS, "LT")  # A clock that stepped back has lengthened it.
    for look in range(LOOKS):
        await asyncio.sleep(LOOK_SECONDS if look else 0)
        found = await store.ask("MGET", *missing) if missing else []
        missing = [key for key, value in zip(missing, found, strict=True) if not value]
        if not missing:
            break
    return set(missing)
