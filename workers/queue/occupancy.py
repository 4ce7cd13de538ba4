"""What the calls on a worker take of its slots and of its memory for bodies, by tenant."""

from collections import Counter
from contextlib import ExitStack

from shared.config.limits import Limits
from shared.queue.allowance import has_room
from shared.queue.protocol import LARGE_BODY_BYTES, Ticket


class Occupancy:
    def __init__(self, limits: Limits) -> None:
        self._most_calls = limits.calls_per_worker
        self._most_bytes = limits.bodies_bytes
        self._calls: Counter[str] = Counter()
        self._bytes: Counter[str] = Counter()

    @property
    def free_slots(self) -> int:
        """For calls of any tenant and size."""
        bodies = (self._most_bytes - self._bytes.total()) // LARGE_BODY_BYTES
        return min(bodies, self._most_calls - self._calls.total())

    def has_room(self, ticket: Ticket) -> bool:
        """For a body of any size, or small ones would keep taking the gap that a larger one waits for."""
        has_slot = has_room(1, ticket.tenant, self._calls, self._most_calls)
        return has_slot and has_room(LARGE_BODY_BYTES, ticket.tenant, self._bytes, self._most_bytes)

    def enter(self, ticket: Ticket, held: ExitStack) -> None:
        """The body counts until `held` is closed."""
        self._calls[ticket.tenant] += 1
        size = min(ticket.size, LARGE_BODY_BYTES)  # A larger body also waits for a room of its own.
        self._bytes[ticket.tenant] += size
        held.callback(_lower, self._bytes, ticket.tenant, size)

    def leave(self, ticket: Ticket) -> None:
        _lower(self._calls, ticket.tenant, 1)


def _lower(counts: Counter[str], tenant: str, amount: int) -> None:
    """A tenant with nothing left has no part in the shares."""
    counts[tenant] -= amount
    if not counts[tenant]:
        del counts[tenant]
