"""Shares new conversations among the targets of a pool, in proportion to their free rate limits."""

import math
from collections.abc import Mapping, Sequence

import xxhash

from workers.pipeline.target import Room, Target


def spread(targets: Sequence[Target], rooms: Mapping[str, Room], tokens: int, lot: str) -> list[Target]:
    """A weighted draw that `lot` decides, so workers need not agree on whose turn it is."""
    told = {id_: room.calls(tokens) for id_, room in rooms.items()}
    idle = max([1, *told.values()])  # One that has told nothing lately is taken to be as free as any.

    def score(target: Target) -> tuple[bool, float]:
        """One that has no room for this call comes after all that have."""
        calls = told.get(target.id, idle)
        draw = (xxhash.xxh3_64_intdigest(f"{lot}{target.id}".encode()) % 2**32 + 0.5) / 2**32
        return calls >= 1, calls / -math.log(draw)

    return sorted(targets, key=score, reverse=True)
