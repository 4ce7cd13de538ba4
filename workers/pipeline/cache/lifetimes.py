"""Chooses a cache lifetime and its pings together, by expected cost. docs/decisions.md states the rules.

Costs here are dollars for each token of the prefix as it is now.
"""

from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from workers.pipeline.cache.gaps import Gaps
from workers.pipeline.cache.pauses import IMAGINED_CALLS, Pauses
from workers.pipeline.cache.trail import Ending
from workers.pipeline.target import Rates

RENEW_AT = 0.9  # Of a lifetime: the rest is for the ping to arrive in.
MOST_PINGS = 50  # In one wait, where reads are so cheap that the price of a rewrite sets no useful bound.
HORIZON_CALLS = 100  # However long a conversation goes on, it fills its window, is compacted, and starts a new cache.
PINGED_HORIZON_CALLS = 40  # Pings carry a short cache through most pauses, so the long lifetime must pay back sooner.
# Of its expected saving, what a ping at the long lifetime is credited with. Pauses of hours are too few to estimate
# well, and the wait in which most such pings are spent is the one after a conversation's end.
LONG_PING_CREDIT = 0.5
_IN_CONVERSATION: tuple[Ending, ...] = ("tool-call", "answer")


class _Run(NamedTuple):
    """Pings, one after another, in a wait."""

    pings: int
    saving: float  # Summed over the tenant's waits.


class CostForecast(Struct, frozen=True):
    gaps: Gaps
    rates: Rates
    short: float  # Seconds.
    long: float | None
    calls: int  # In the conversation so far.
    keeps_warm: bool = False  # Pings are on, and this conversation can have them.
    breaks: int = 0  # How often the client has broken this conversation's cache.

    def pays_to_write_long(self) -> bool:
        """On a cold write."""
        return self._long_advantage() > 0

    def pings(self, ending: Ending, ttl: float, done: int = 0, at_stake: float = 1) -> int:
        """How many more pings are worth sending if the wait goes on, after `done` of them.

        `at_stake` is the share of the prefix that would expire without them. A ping pays to read all of it.
        """
        loss = self.rates.write_long - self.rates.read
        if ttl != self.long:
            # Expiry is also the only chance to move to the long lifetime, so it may cost less than it seems.
            loss = self.rates.write - self.rates.read - max(0, replace(self, keeps_warm=True)._long_advantage())
        return self._best_run(self._pauses(ending), ttl, loss * at_stake, done).pings

    def calls_to_come(self) -> float:
        """As many as the tenant's conversations have for each that ends, and no fewer than this one has had."""
        ended = sum(self._pauses(ending).conversations_over() for ending in _IN_CONVERSATION)
        return max(self.calls, self._returns / (ended + 1))

    @property
    def _returns(self) -> int:
        return sum(self.gaps[ending].returns for ending in _IN_CONVERSATION)

    def _pauses(self, ending: Ending) -> Pauses:
        return Pauses(self.gaps[ending], ending, self.short)

    def _long_advantage(self) -> float:
        """What the long lifetime saves in the calls to come, less its dearer write."""
        if not self.long:
            return 0
        at_short = self._cost_of_waits(self.short, self.rates.write)
        at_long = self._cost_of_waits(self.long, self.rates.write_long)
        saving_per_call = (at_short - at_long) / (self._returns + IMAGINED_CALLS)
        premium = self.rates.write_long - self.rates.write
        return saving_per_call * self._calls_on_this_cache() - premium

    def _calls_on_this_cache(self) -> float:
        """No lifetime outlasts a change by the client, which is expected as often as it has come."""
        horizon = PINGED_HORIZON_CALLS if self.keeps_warm else HORIZON_CALLS
        between_breaks = (self.calls - 1) / self.breaks - 1 if self.breaks else horizon
        return min(self.calls_to_come(), horizon, between_breaks)

    def _cost_of_waits(self, ttl: float, write: float) -> float:
        """Of all the tenant's, in rewrites and in the pings that best go with this lifetime."""
        loss = write - self.rates.read
        cost = 0.0
        for pauses in map(self._pauses, _IN_CONVERSATION):
            cost += pauses.longer_than(ttl) * loss
            if self.keeps_warm:
                cost -= self._best_run(pauses, ttl, loss, 0).saving
        return cost

    def _best_run(self, pauses: Pauses, ttl: float, loss: float, done: int) -> _Run:
        """A ping is paid in each wait that is still going on, and saves `loss` in each that it carries to its end."""
        period = ttl * RENEW_AT
        if ttl == self.long:
            loss *= LONG_PING_CREDIT
        at_risk = pauses.longer_than(done * period + ttl)
        endless = pauses.endless((done + 1) * period)
        best = _Run(0, 0)
        spent = 0.0
        for count in range(done + 1, MOST_PINGS + 1):
            spent += self.rates.read * (pauses.longer_than(count * period) + endless)
            if count * self.rates.read > self.rates.write or spent > at_risk * loss:
                break
            rescued = at_risk - pauses.longer_than(count * period + ttl)
            if (saving := rescued * loss - spent) > best.saving:
                best = _Run(count - done, saving)
        return best
