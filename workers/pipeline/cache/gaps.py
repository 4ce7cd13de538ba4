"""How long a tenant's conversations wait between calls, by how the last reply ended."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping

from workers.pipeline.cache.trail import Ending

BUCKETS_PER_DOUBLING = 8
PRIOR_GAPS = 3  # Imagined instant returns, so that one early slow gap does not look like the rule.


def bucket(seconds: float) -> int:
    return round(BUCKETS_PER_DOUBLING * math.log2(max(seconds, 0.001)))


class Survival:
    """The Kaplan-Meier estimate. A wait that is still running says only that it has lasted this long."""

    def __init__(self, ended: Mapping[int, int], running: Iterable[float] = (), abandoned: int = 0) -> None:
        waiting = Counter(map(bucket, running))
        self.returns = sum(ended.values())
        self.waits = self.returns + waiting.total() + abandoned
        at_risk = self.waits
        self._seconds: list[float] = []
        self._left = [self.waits / (self.waits + PRIOR_GAPS)]
        for index in sorted(ended.keys() | waiting.keys()):
            if count := ended.get(index, 0):
                self._seconds.append(2 ** (index / BUCKETS_PER_DOUBLING))
                self._left.append(self._left[-1] * (1 - count / at_risk))
            at_risk -= count + waiting[index]

    def beyond(self, seconds: float) -> float:
        """The share of calls that no call follows within this time."""
        return self._left[bisect_right(self._seconds, seconds)]

    @property
    def never(self) -> float:
        return self._left[-1]


Gaps = Mapping[Ending, Survival]
