"""Finds the last call of a conversation by the pieces that its body has in common with the next."""

import time
from typing import Generic, TypeVar

from msgspec import Struct

from shared.queue.protocol import Ticket
from shared.recent import Recent

Value = TypeVar("Value")

SHIFTING_PIECES = 4  # Some clients put their tools after the turns, where each new turn moves them.


class Earlier(Struct, Generic[Value], frozen=True, eq=False):
    pieces: list[bytes]
    value: Value

    def lacks(self, ticket: Ticket) -> list[int]:
        """The pieces of a later body that this one did not have. Its last, which is not whole, is always among them."""
        own = self.pieces
        changed = [index for index, digest in enumerate(ticket.pieces) if own[index : index + 1] != [digest]]
        return [*changed, len(ticket.pieces)]


class EarlierCalls(Generic[Value]):
    def __init__(self, room: float) -> None:
        self._recent: Recent[Earlier[Value]] = Recent(room, time.monotonic)

    def find(self, ticket: Ticket) -> Earlier[Value] | None:
        return self._recent.find((ticket.tenant, digest) for digest in reversed(ticket.pieces))

    def add(self, ticket: Ticket, value: Value, size: int) -> None:
        """In the place of the call that this one continues."""
        if earlier := self.find(ticket):
            unused = len(set(earlier.pieces).difference(ticket.pieces))
            if unused <= max(SHIFTING_PIECES, len(earlier.pieces) // 2):
                self._recent.drop(earlier)
        names = [(ticket.tenant, digest) for digest in ticket.pieces]
        self._recent.add(ticket.tenant, Earlier(ticket.pieces, value), names, size)

    def forget(self, ticket: Ticket) -> None:
        if (earlier := self.find(ticket)) and earlier.pieces is ticket.pieces:
            self._recent.drop(earlier)
