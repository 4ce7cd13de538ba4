"""Chooses a cache lifetime, and whether to renew it, by expected cost. docs/caching.md derives the rules.

Costs here are dollars for each token of the prefix as it is now.
"""

from dataclasses import dataclass

from workers.pipeline.gaps import Gaps, Survival
from workers.pipeline.target import Rates
from workers.pipeline.trail import Ending

RENEW_AT = 0.9  # Of a lifetime: the rest is for the ping to arrive in.


@dataclass(frozen=True)
class Outlook:
    gaps: Gaps
    rates: Rates
    short: float  # Seconds.
    long: float | None
    calls: int  # In the conversation so far.
    renews: bool  # Whether pings are allowed.

    def pays_to_write_long(self) -> bool:
        """On a cold write."""
        return self._long_advantage() > self.rates.write_long - self.rates.write

    def pays_to_renew(self, ending: Ending, ttl: float, pings: int) -> bool:
        """Whether to send one more ping, in a wait that has had this many."""
        rewrite = self.rates.write_long
        if ttl != self.long:
            # Expiry is also the only chance to move to the long lifetime, so it may cost less than it seems.
            rewrite = min(self.rates.write, rewrite - self._long_advantage())
        costs = self._wait_costs(self.gaps[ending], ttl, rewrite, pings)
        return min(costs) < costs[0]

    def calls_to_come(self) -> float:
        """As many as the tenant's conversations have for each that ends, and no fewer than this one has had."""
        waits = [self.gaps["tool-call"], self.gaps["answer"]]
        return max(self.calls, sum(wait.returns for wait in waits) / (1 + sum(w.never * w.waits for w in waits)))

    def _long_advantage(self) -> float:
        """What the rest of the conversation saves at the long lifetime, the write now aside."""
        if not self.long:
            return 0
        saving = self._cost_per_call(self.short, self.rates.write) - self._cost_per_call(
            self.long, self.rates.write_long
        )
        # The calls to come are geometric in number, and each adds as much as the mean call so far.
        ahead = self.calls_to_come()
        growth = ahead / self.calls
        return max(0, saving * ahead * (1 + growth) - (self.rates.write_long - self.rates.write) * growth)

    def _cost_per_call(self, ttl: float, rewrite: float) -> float:
        waits = [self.gaps["tool-call"], self.gaps["answer"]]
        total = sum(wait.waits * min(self._wait_costs(wait, ttl, rewrite, 0)) for wait in waits)
        return total / max(1, sum(wait.waits for wait in waits))

    def _wait_costs(self, wait: Survival, ttl: float, rewrite: float, done: int) -> list[float]:
        """What the rest of a wait is expected to cost with no more pings, at most one more, and so on."""
        read, period = self.rates.read, ttl * RENEW_AT
        most = min(int(self.rates.write / read), 50) if self.renews and read else 0  # Never past one rewrite's price.
        costs, pinging = [], 0.0
        for pings in range(done, max(done, most) + 1):
            expires = wait.beyond(pings * period + ttl) - wait.never
            costs.append(pinging + expires * (rewrite - read))
            if not expires:
                break
            pinging += read * wait.beyond((pings + 1) * period)
        return costs
