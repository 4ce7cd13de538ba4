"""A semaphore counted in bytes, which no tenant can keep to itself."""

import asyncio
from collections import deque
from collections.abc import Mapping
from contextlib import ExitStack

OVERDRAFT = 2  # Times a limit, that tenants who have less than their share may reach together.


def has_room(size: int, tenant: str, held: Mapping[str, int], limit: int) -> bool:
    """A tenant alone may fill a limit. That cannot be taken back, so others may go beyond it, to an equal share."""
    total = sum(held.values()) + size
    own = held.get(tenant, 0)
    is_within_share = not own or own + size <= limit / len(held)
    return total <= limit or (is_within_share and total <= OVERDRAFT * limit)


class Allowance:
    """Each tenant's takers are served in order, so that small ones never starve a large one."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._held: dict[str, int] = {}
        self._waiting: dict[str, deque[tuple[int, asyncio.Future[None]]]] = {}

    async def take(self, size: int, tenant: str = "", seconds: float | None = None) -> None:
        """Raises `TimeoutError` if there is no room within that time."""
        if not size or (tenant not in self._waiting and self._grant(size, tenant)):
            return
        turn = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(tenant, deque()).append((size, turn))
        try:
            async with asyncio.timeout(seconds):
                await turn
        except (asyncio.CancelledError, TimeoutError):
            self.give(0 if turn.cancelled() else size, tenant)
            raise

    def give(self, size: int, tenant: str = "") -> None:
        if (left := self._held.pop(tenant, 0) - size) > 0:
            self._held[tenant] = left
        for name in sorted(self._waiting, key=lambda name: self._held.get(name, 0)):
            line = self._waiting[name]
            while line and (line[0][1].cancelled() or self._grant(line[0][0], name)):
                _, turn = line.popleft()
                if not turn.cancelled():
                    turn.set_result(None)
            if not line:
                del self._waiting[name]

    def keep(self, size: int, taken: int, tenant: str, held: ExitStack) -> None:
        """Of what was taken, keep at most this size until `held` is closed, and give the rest back now."""
        kept = min(size, taken)
        self.give(taken - kept, tenant)
        held.callback(self.give, kept, tenant)

    def _grant(self, size: int, tenant: str) -> bool:
        if granted := has_room(size, tenant, self._held, self._size):
            self._held[tenant] = self._held.get(tenant, 0) + size
        return granted
