"""Writes that must outlast an outage, and a failover or restart that loses what Redis had accepted.

Each must do no harm when it is sent again. They are kept in this process's memory, and so end with it.
"""

import asyncio
import time
from collections import deque
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

from shared.redis.link import Command, Link

KEPT_SECONDS = 480  # An outage counts too. It is within the time for which a repeated record or charge is known.
MOST_KEPT_BYTES = 16 << 20
MOST_UNSENT = 100_000
AT_ONCE = 2500
_BYTES_BESIDE_DATA = 400


class _Write(NamedTuple):
    command: Command
    accepted_at: float
    size: int


class Journal:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._unsent: deque[Command] = deque(maxlen=MOST_UNSENT)
        self._accepted: deque[_Write] = deque()
        self._accepted_bytes = 0
        self._unrestored: list[_Write] = []  # From the first that this server has refused.

    def send(self, *command: Any) -> None:
        """Offer a write until Redis accepts it, and then keep it."""
        self._link.ask(*command).add_done_callback(partial(self._answered, command))

    async def write(self, *commands: Command) -> None:
        """Keep these once Redis has accepted them. Raises `RedisError` if it has not."""
        await asyncio.gather(*(self._link.ask(*command) for command in commands))
        for command in commands:
            self.keep(*command)

    def keep(self, *command: Any) -> None:
        """Remember a write that Redis has accepted."""
        size = _BYTES_BESIDE_DATA + sum(len(part) for part in command if type(part) is bytes)
        self._accepted.append(_Write(command, time.monotonic(), size))
        self._accepted_bytes += size
        self._forget_old()

    def resend(self) -> None:
        self._restore(self._unrestored)
        for _ in range(min(len(self._unsent), AT_ONCE)):
            self.send(*self._unsent.popleft())

    def replay(self) -> None:
        """Another server has taken over, which may lack the last writes."""
        self._restore(self._accepted)

    def _restore(self, writes: Iterable[_Write]) -> None:
        self._unrestored = []
        since = time.monotonic() - KEPT_SECONDS
        for write in writes:
            if write.accepted_at >= since:
                self._link.ask(*write.command).add_done_callback(partial(self._restored, write))

    def _restored(self, write: _Write, answer: asyncio.Future[Any]) -> None:
        if answer.exception() or self._unrestored:  # Those after a refused one go again too, to keep their order.
            self._unrestored.append(write)

    def _answered(self, command: Command, answer: asyncio.Future[Any]) -> None:
        if answer.exception():
            self._unsent.append(command)
        else:
            self.keep(*command)

    def _forget_old(self) -> None:
        since = time.monotonic() - KEPT_SECONDS
        while self._accepted and (self._accepted_bytes > MOST_KEPT_BYTES or self._accepted[0].accepted_at < since):
            self._accepted_bytes -= self._accepted.popleft().size
