"""The connection of one call on a worker to its edge."""

import asyncio
import contextlib
import time

from shared.queue import protocol
from shared.queue.allowance import Allowance
from shared.queue.protocol import Frame, Pieces, Pull, Started, Ticket
from shared.server.role import Process


class EdgeChannel:
    def __init__(self, process: Process, ticket: Ticket) -> None:
        self._pubsub = process.pubsub
        self.ticket = ticket
        self.heard = time.monotonic()
        self.ended = False
        self.frames = 0
        self._taken = 0  # Bytes that the client has taken.
        self.held = contextlib.ExitStack()  # What the call has taken of the room for bodies.
        self._pieces: asyncio.Future[Pieces] | None = None
        self._is_ours = asyncio.Event()  # The edge has answered, and will give the call to no other worker.
        self._window = Allowance(protocol.WINDOW_BYTES)

    def hear(self, taken: int) -> None:
        """The edge still wants the call, and its client has taken this many bytes in all."""
        if taken > self._taken:
            self._window.give(taken - self._taken)
            self._taken = taken
        self.heard = time.monotonic()
        self._is_ours.set()

    def doubt(self) -> None:
        """Notes may have been missed, so no provider is called until the edge says that it still wants the call."""
        self._is_ours.clear()

    def receive(self, pieces: Pieces) -> None:
        self.hear(0)
        if self._pieces and not self._pieces.done():
            self._pieces.set_result(pieces)

    async def pull(self, indexes: list[int]) -> Pieces:
        self._pieces = asyncio.get_running_loop().create_future()
        self._pubsub.send(self.ticket.edge, Pull(self.ticket.call, self._pubsub.name, indexes, takes_offers=True))
        try:
            async with asyncio.timeout(protocol.SILENCE_SECONDS):
                return await self._pieces
        finally:
            self._pieces = None

    def started(self, stream: bool) -> None:
        self._pubsub.send(self.ticket.edge, Started(self.ticket.call, self._pubsub.name, stream))

    async def confirm(self) -> None:
        """The edge must hear that the call has started before a provider does. `Meter.begin` flushes that note too."""
        self._pubsub.flush()
        await self._is_ours.wait()

    def lightened(self) -> None:
        self.held.close()

    async def send(self, data: bytes, *, last: bool, status: int = 0, headers: dict[str, str] | None = None) -> None:
        step = protocol.WINDOW_BYTES // 4
        for start in range(0, len(data) or 1, step):
            piece = data[start : start + step]
            await self._window.take(len(piece))
            self.ended = last and start + step >= len(data)
            frame = Frame(self.ticket.call, self._pubsub.name, self.frames, piece, self.ended, status, headers or {})
            if last and not self.frames:
                frame.size = len(data)
            self._pubsub.send(self.ticket.edge, frame, may_wait=True)
            self.frames += 1
            status = 0
            headers = None
        if last:
            self._pubsub.hurry()
            await asyncio.sleep(protocol.HANDOVER_SECONDS)  # The client need not wait while the call is metered.
