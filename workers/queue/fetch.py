"""Gets a call's body from its edge. Most of it has usually come with the conversation's last call."""

import asyncio

from shared.config.settings import Config
from shared.dialects.errors import unavailable
from shared.queue import protocol
from shared.queue.allowance import Allowance
from shared.queue.earlier import EarlierCalls
from shared.queue.protocol import PIECE_BYTES, Envelope, Offer, Ticket
from workers.queue.edge_channel import EdgeChannel
from workers.shelf import Shelved
from workers.sink import refuse

PULL_PIECES = 32
SHELVE_SECONDS = 0.01  # Only a later call needs the shelf, so shelving waits this long, or until the next fetch.
TRANSIT_BYTES = 3 << 20  # Redis drops a subscriber whose backlog passes 32 MB, or 8 MB for a minute.


class Fetcher:
    def __init__(self, config: Config) -> None:
        self._limits = config.limits
        self._transit = Allowance(TRANSIT_BYTES)
        self._large = Allowance(config.limits.large_bodies_bytes)
        self._bodies: EarlierCalls[Shelved] = EarlierCalls(config.cache.history_memory_mb * 2**20)
        self._unshelved: list[tuple[Ticket, bytes]] = []

    async def make_room(self, channel: EdgeChannel) -> bool:
        """A large body waits its turn, and counts until the channel lets go of it. False if it was refused."""
        ticket = channel.ticket
        if ticket.size > protocol.LARGE_BODY_BYTES:
            dialect = (await channel.pull([])).envelope.dialect  # The claim cannot wait for room.
            try:
                await self._large.take(ticket.size, ticket.tenant, self._limits.queue_wait_seconds)
            except TimeoutError:
                await refuse(channel, dialect, unavailable("Kedge is running as many large requests as it may."))
                return False
            channel.held.callback(self._large.give, ticket.size, ticket.tenant)
        return True

    async def fetch(self, channel: EdgeChannel, offer: Offer | None) -> tuple[Envelope, bytes]:
        self._shelve()
        ticket = channel.ticket
        indexes = range(len(ticket.pieces) + 1)
        pieces: dict[int, bytes | memoryview] = {}
        if earlier := self._bodies.find(ticket):
            shared = set(indexes).difference(earlier.lacks(ticket))
            pieces = {index: earlier.value.piece(index) for index in shared}
        if offer:
            envelope = offer.envelope
            pieces |= offer.pieces
            offer.pieces.clear()
        lacking = [index for index in indexes if index not in pieces]
        for start in range(0, len(lacking), PULL_PIECES):
            envelope = await self._pull(channel, lacking[start : start + PULL_PIECES], pieces)
        body = b"".join([pieces[index] for index in indexes])
        self._unshelved.append((ticket, body))
        asyncio.get_running_loop().call_later(SHELVE_SECONDS, self._shelve)
        return envelope, body

    def forget(self, ticket: Ticket) -> None:
        self._shelve()
        self._bodies.forget(ticket)

    def _shelve(self) -> None:
        for ticket, body in self._unshelved:
            self._bodies.add(ticket, Shelved(ticket.tenant, body, ticket.pieces), len(body))
        self._unshelved.clear()

    async def _pull(self, channel: EdgeChannel, indexes: list[int], into: dict[int, bytes | memoryview]) -> Envelope:
        ticket = channel.ticket
        size = min(ticket.size, len(indexes) * PIECE_BYTES)
        await self._transit.take(size, ticket.tenant)
        try:
            answer = await channel.pull(indexes)
        finally:
            self._transit.give(size, ticket.tenant)
        into.update(zip(indexes, answer.pieces, strict=True))
        return answer.envelope
