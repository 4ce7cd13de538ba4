"""Remembers which worker had a conversation's last call, and so has its digests and most of its body."""

from collections import Counter

from shared.queue import protocol
from shared.queue.earlier import EarlierCalls
from shared.queue.protocol import Envelope, Offer, Ticket

REMEMBERED_PIECES = 50_000  # Of 1.6 GB of bodies, in about 10 MB.
OFFERED_PIECES = 8  # The worker asks for more itself, within its bound on bytes in transit.
OPEN_OFFERS = 8  # A worker that has not answered so many is busy, and its calls go to the queue.


class Affinity:
    def __init__(self) -> None:
        self._workers: EarlierCalls[str] = EarlierCalls(REMEMBERED_PIECES)
        self._open: Counter[str] = Counter()

    def offer(self, ticket: Ticket, envelope: Envelope, body: bytes) -> tuple[str, Offer] | None:
        """A worker, and what to send it. The offer is open until `close` is called."""
        earlier = self._workers.find(ticket)
        if not earlier or self._open[earlier.value] >= OPEN_OFFERS:
            return None
        self._open[earlier.value] += 1
        pieces = {index: bytes(protocol.piece(body, index)) for index in earlier.lacks(ticket)[-OFFERED_PIECES:]}
        return earlier.value, Offer(ticket.call, ticket.edge, ticket, envelope, pieces)

    def close(self, worker: str) -> None:
        self._open[worker] -= 1
        if not self._open[worker]:
            del self._open[worker]

    def remember(self, ticket: Ticket, worker: str) -> None:
        self._workers.add(ticket, worker, len(ticket.pieces))
