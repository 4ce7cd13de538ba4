"""How long a tenant's conversations wait between calls, by how the last reply ended."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from itertools import accumulate

from workers.pipeline.cache.trail import Ending

BUCKETS_PER_DOUBLING = 8


def bucket(seconds: float) -> int:
    return round(BUCKETS_PER_DOUBLING * math.log2(max(seconds, 0.001)))


class Waits:
    """What was seen after one kind of reply: the gaps that a call ended, by bucket, and the ages of the rest."""

    def __init__(self, ended: Mapping[int, int], running: Iterable[float] = (), abandoned: int = 0) -> None:
        buckets = sorted(ended)
        self._ended = ended
        self._seconds = [2 ** (index / BUCKETS_PER_DOUBLING) for index in buckets]
        self._within = [0, *accumulate(ended[index] for index in buckets)]
        self._running = sorted(running)
        self._abandoned = abandoned
        self.returns = self._within[-1]

    def returns_after(self, seconds: float) -> int:
        """How many conversations came back after a longer gap than this."""
        return self.returns - self._within[bisect_right(self._seconds, seconds)]

    def silent_for(self, seconds: float) -> int:
        """How many have not come back, though this long has passed."""
        return self._abandoned + len(self._running) - bisect_right(self._running, seconds)

    def with_return(self, age: float, seconds: float) -> "Waits | None":
        """The wait of this age has ended, after so many seconds. None if it is not among these."""
        after = bisect_right(self._running, age)
        if not after or self._running[after - 1] != age:
            return None
        ended = {**self._ended, bucket(seconds): self._ended.get(bucket(seconds), 0) + 1}
        return Waits(ended, self._running[: after - 1] + self._running[after:], self._abandoned)


Gaps = Mapping[Ending, Waits]
