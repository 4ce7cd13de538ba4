"""How much of its rate limit each target of a pool had left, as its latest reply told."""

from collections.abc import Mapping, Sequence

import msgspec

from shared.redis import keys
from shared.redis.store import Store
from workers.pipeline.target import Room, Target

KEPT_SECONDS = 60  # Limits are by the minute, so an idle target then has all of its own again.
_REQUESTS = ("anthropic-ratelimit-requests-remaining", "x-ratelimit-remaining-requests")
_TOKENS = (
    "anthropic-ratelimit-tokens-remaining",
    "anthropic-ratelimit-input-tokens-remaining",
    "x-ratelimit-remaining-tokens",
)


class Headroom:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def of(self, targets: Sequence[Target]) -> dict[str, Room]:
        """By target id. One that has told nothing lately is left out."""
        found = await self._store.ask("MGET", *(keys.headroom(target.id) for target in targets))
        told = zip(targets, found, strict=True)
        return {target.id: msgspec.msgpack.decode(room, type=Room) for target, room in told if room}

    def note(self, target: Target, headers: Mapping[str, str]) -> None:
        if not target.is_pooled:
            return
        room = Room(requests=_least(headers, _REQUESTS), tokens=_least(headers, _TOKENS))
        if room != Room():
            self._store.tell("SET", keys.headroom(target.id), msgspec.msgpack.encode(room), "EX", KEPT_SECONDS)


def _least(headers: Mapping[str, str], names: tuple[str, ...]) -> float:
    return min((float(headers[name]) for name in names if headers.get(name, "").isdecimal()), default=float("inf"))
