"""The pauses to expect of a tenant: those that it has made, blended with those of real use.

A pause is a gap long enough to threaten a five-minute cache. The figures of real use are counted from 1,000 gaps of
each kind in the anonymised Claude Code sessions of https://github.com/callanjfox/kv-cache-tester (commit 94f6046dfd9c,
Apache-2.0, Copyright 2024 Callan Fox).
"""

import math
from bisect import bisect_right
from dataclasses import dataclass

from workers.pipeline.cache.gaps import Waits
from workers.pipeline.cache.trail import Ending

PAUSE_SECONDS = 240
OVER_SECONDS = 3600  # A conversation that has been silent for this long is taken to be over.
ABOUT = 0.8  # Waits that began together are not all quite as old, and the figures may be a little stale.
SHORTEST_REAL_TTL = 300

_SECONDS = (PAUSE_SECONDS, 300, 600, 1200, 1800, 3600, 7200, 14400, 43200, 259200)
_AFTER_TOOL_CALL = (37, 33, 18, 9, 9, 2, 1, 0, 0, 0)  # How many of the gaps outlast each of those times.
_AFTER_ANSWER = (452, 409, 286, 183, 127, 57, 37, 18, 7, 0)

# Every tenant starts with imagined calls, pauses and ends. In real use, 20 calls have about half a pause of each
# kind. Fewer are imagined, so that these alone never buy the long lifetime for a program that does not pause.
IMAGINED_CALLS = 20
IMAGINED_PAUSES: dict[Ending, float] = {"tool-call": 0.4, "answer": 0.4, "one-off": 0}
IMAGINED_ENDS: dict[Ending, float] = {"tool-call": 0.2, "answer": 0.3, "one-off": 1}
# How often pauses come shows soon, but how long they last shows slowly, so there real use counts for this many.
USUAL_LENGTHS_WEIGHT = 20


@dataclass(frozen=True)
class Pauses:
    """After one kind of reply. Its figures are numbers of waits, out of all that were seen or imagined."""

    waits: Waits
    ending: Ending
    ttl: float  # The provider's short lifetime.

    def longer_than(self, seconds: float) -> float:
        """Pauses that outlast this time, and then end in a call."""
        seen = self.waits.returns_after(PAUSE_SECONDS * self._scale)
        usual = USUAL_LENGTHS_WEIGHT * _usual_share(self.ending, seconds / self._scale)
        share = (usual + self.waits.returns_after(seconds)) / (USUAL_LENGTHS_WEIGHT + seen)
        return share * (seen + IMAGINED_PAUSES[self.ending])

    def endless(self, seconds: float) -> float:
        """Waits that have lasted about this long and that no call has ended, the one at hand aside.

        Some may yet end, so this errs toward fewer pings.
        """
        others = max(0, self.waits.silent_for(seconds * ABOUT) - 1)
        return others + IMAGINED_ENDS[self.ending]

    def conversations_over(self) -> int:
        return self.waits.silent_for(OVER_SECONDS * self._scale)

    @property
    def _scale(self) -> float:
        """Every timer follows the provider's lifetime: a shorter one than any real cache has means a faster clock."""
        return min(1, self.ttl / SHORTEST_REAL_TTL)


def _usual_share(ending: Ending, seconds: float) -> float:
    """The share of real pauses that outlast this time."""
    counts = _AFTER_TOOL_CALL if ending == "tool-call" else _AFTER_ANSWER
    if seconds < _SECONDS[0]:
        return 1
    if seconds >= _SECONDS[-1]:
        return 0
    after = bisect_right(_SECONDS, seconds)
    before = after - 1
    along = math.log(seconds / _SECONDS[before], _SECONDS[after] / _SECONDS[before])
    return (counts[before] + along * (counts[after] - counts[before])) / counts[0]
