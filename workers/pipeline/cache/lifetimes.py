"""Chooses a cache lifetime, and whether to renew it, by expected cost. docs/caching.md derives the rules.

Costs here are dollars for each token of the prefix as it is now.
"""

from dataclasses import dataclass

from workers.pipeline.cache.gaps import Gaps, Survival
from workers.pipeline.cache.trail import Ending
from workers.pipeline.target import Rates

RENEW_AT = 0.9  # Of a lifetime: the rest is for the ping to arrive in.
MOST_PINGS = 50  # In one wait, where reads are so cheap that the price of a rewrite sets no useful bound.


@dataclass(frozen=True)
class CostForecast:
    gaps: Gaps
    rates: Rates
    short: float  # Seconds.
    long: float | None
    calls: int  # In the conversation so far.

    def pays_to_write_long(self) -> bool:
        """On a cold write."""
        return self._long_advantage() > self.rates.write_long - self.rates.write

    def pays_to_renew(self, ending: Ending, ttl: float, done: int) -> bool:
        """Whether a run of further pings is expected to pay, in a wait that has had `done` of them."""
        wait = self.gaps[ending]
        read = self.rates.read
        period = ttl * RENEW_AT
        rewrite = self.rates.write_long
        if ttl != self.long:
            # Expiry is also the only chance to move to the long lifetime, so it may cost less than it seems.
            rewrite = min(self.rates.write, rewrite - self._long_advantage())
        spent = 0.0
        for pings in range(done + 1, MOST_PINGS + 1):
            if pings * read > self.rates.write:
                break
            spent += read * wait.beyond(pings * period)
            # One gap is left out of the evidence, so that a single lucky return buys no pings.
            rescued = wait.beyond(done * period + ttl) - wait.beyond(pings * period + ttl) - 1 / max(1, wait.waits)
            if rewrite > read and rescued * (rewrite - read) > spent:
                return True
        return False

    def calls_to_come(self) -> float:
        """As many as the tenant's conversations have for each that ends, and no fewer than this one has had."""
        ended = 1 + sum(wait.never * wait.waits for wait in self._waits)
        return max(self.calls, sum(wait.returns for wait in self._waits) / ended)

    @property
    def _waits(self) -> tuple[Survival, Survival]:
        return self.gaps["tool-call"], self.gaps["answer"]

    def _long_advantage(self) -> float:
        """What the rest of the conversation saves at the long lifetime, the write now aside."""
        if not self.long:
            return 0
        read = self.rates.read
        write = self.rates.write
        write_long = self.rates.write_long
        saving = self._expiries(self.short) * (write - read) - self._expiries(self.long) * (write_long - read)
        # The calls to come are geometric in number, and each adds as much as the mean call so far.
        ahead = self.calls_to_come()
        growth = ahead / self.calls
        return max(0, saving * ahead * (1 + growth) - (write_long - write) * growth)

    def _expiries(self, ttl: float) -> float:
        """The share of calls whose next call comes, but too late for this lifetime."""
        late = sum(wait.waits * (wait.beyond(ttl) - wait.never) for wait in self._waits)
        return late / max(1, sum(wait.waits for wait in self._waits))
