"""The worker's side of the queue: it claims tickets, fetches their bodies from the edge, and sends frames back."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from cachetools import LRUCache
from prometheus_client import Gauge, Histogram
from redis.exceptions import RedisError

from shared.dialects.errors import unavailable
from shared.queue import protocol
from shared.queue.allowance import Allowance
from shared.queue.protocol import (
    GROUP,
    PIECE_BYTES,
    Alive,
    AnyNote,
    Cancel,
    Envelope,
    Frame,
    Pieces,
    Pull,
    Started,
    Ticket,
)
from shared.redis import keys
from shared.server.role import Process
from shared.telemetry import metrics
from workers.sink import Sink, refuse

PULL_PIECES = 32
TRANSIT_BYTES = 4 << 20  # Redis drops a subscriber whose backlog passes 32 MB, or 8 MB for a minute.
UNCLAIMED_MS = 2000  # A ticket that was read this long ago, and never claimed, was read by a dead worker.
ALIVE_MS = int(5000 * protocol.BEAT_SECONDS)
CLOCK_SKEW_SECONDS = 60
IN_FLIGHT = Gauge("kedge_calls_in_flight", "Interactive calls that this worker is running.")
QUEUE_WAIT = Histogram("kedge_queue_wait_seconds", "From a call's ticket to its claim.", buckets=metrics.SECONDS)

Answering = Callable[[Envelope, bytes, Sink], Awaitable[None]]


class EdgeChannel:
    """The connection of one call to its edge."""

    def __init__(self, process: Process, ticket: Ticket) -> None:
        self._store = process.store
        self._pubsub = process.pubsub
        self.ticket = ticket
        self.task: asyncio.Task[None]
        self.heard = time.monotonic()
        self.pieces: asyncio.Future[Pieces] | None = None
        self.ended = False
        self.frames = self._taken = 0
        self._window = Allowance(protocol.WINDOW_BYTES)

    def hear(self, taken: int) -> None:
        """The edge still wants the call, and its client has taken this many bytes in all."""
        self._window.give(max(0, taken - self._taken))
        self.heard = time.monotonic()
        self._taken = max(taken, self._taken)

    async def pull(self, indexes: list[int]) -> Pieces:
        self.pieces = asyncio.get_running_loop().create_future()
        self._pubsub.send(self.ticket.edge, Pull(self.ticket.call, self._pubsub.name, indexes))
        async with asyncio.timeout(protocol.SILENCE_SECONDS):
            return await self.pieces

    def started(self, stream: bool) -> None:
        self._pubsub.send(self.ticket.edge, Started(self.ticket.call, self._pubsub.name, stream))
        self._pubsub.flush()

    def confirm(self) -> None:
        self._store.flush()  # The edge must hear that the call has started before a provider does.

    async def send(self, data: bytes, *, last: bool, status: int = 0, headers: dict[str, str] | None = None) -> None:
        step = protocol.WINDOW_BYTES // 4
        for start in range(0, len(data) or 1, step):
            piece = data[start : start + step]
            await self._window.take(len(piece))
            self.ended = last and start + step >= len(data)
            frame = Frame(self.ticket.call, self._pubsub.name, self.frames, piece, self.ended, status, headers or {})
            self._pubsub.send(self.ticket.edge, frame, may_wait=True)
            self.frames = self.frames + 1
            status = 0
            headers = None
        if last:
            self._pubsub.flush()
            self._store.flush()  # The client need not wait while the call is metered.


class Intake:
    def __init__(self, process: Process, answer: Answering) -> None:
        self._process = process
        self._store = process.store
        self._pubsub = process.pubsub
        self._answer = answer
        self._limits = process.config.limits
        self._channels: dict[str, EdgeChannel] = {}
        self._transit = Allowance(TRANSIT_BYTES)
        self._large = Allowance(int(self._limits.large_bodies_mb * 2**20))
        remembered = int(process.config.cache.history_memory_mb * 2**20)
        self._pieces: LRUCache[tuple[str, bytes], bytes] = LRUCache(remembered // PIECE_BYTES)
        process.pubsub.on_note = self._on_note
        process.pubsub.on_gone = self._on_gone
        IN_FLIGHT.set_function(lambda: len(self._channels))

    async def is_taking_calls(self) -> bool:
        return self._pubsub.listening.is_set() and not self._process.stopping.is_set()

    async def take_calls(self) -> None:
        """Run calls until the process is told to stop, then finish those that are begun."""
        link = self._store.link()
        reaped = 0.0
        cursor = b"0"
        while not self._process.stopping.is_set():
            room = min(16, self._limits.calls_per_worker - len(self._channels))
            if not room or not self._pubsub.listening.is_set():
                await asyncio.sleep(0.02)
                continue
            # Workers share one consumer name: a ticket is theirs only from the read to the claim.
            read = ("XREADGROUP", "GROUP", GROUP, GROUP, "COUNT", room, "BLOCK", 500, "STREAMS", keys.TICKETS, ">")
            try:
                if time.monotonic() - reaped > protocol.BEAT_SECONDS:
                    reaped = time.monotonic()
                    reap = ("XAUTOCLAIM", keys.TICKETS, GROUP, GROUP, UNCLAIMED_MS, cursor, "COUNT", room)
                    cursor, entries, *_ = await self._store.ask(*reap)
                    self._claim(entries)
                    continue
                streams = await link.ask(*read)
                self._claim(streams[0][1] if streams else [])
            except RedisError:
                self._store.tell("XGROUP", "CREATE", keys.TICKETS, GROUP, "0", "MKSTREAM")  # Redis may be a new one.
                await asyncio.sleep(0.05)
        link.close()
        if tasks := [channel.task for channel in self._channels.values()]:
            await asyncio.wait(tasks, timeout=self._limits.drain_seconds)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)  # A cancelled call is metered on its way out.

    async def beat(self) -> None:
        """Show that this worker lives, and stop the calls that their edge no longer speaks of."""
        await self._pubsub.listening.wait()
        while True:
            if await self.is_taking_calls():
                self._store.tell("SET", keys.WORKER_ALIVE, 1, "PX", ALIVE_MS)
                self._store.tell("PEXPIRE", keys.WORKER_ALIVE, ALIVE_MS)  # A full Redis refuses the SET, but not this.
            running: dict[str, dict[str, int]] = defaultdict(dict)
            now = time.monotonic()
            for name, channel in self._channels.items():
                if now - channel.heard > 2 * protocol.SILENCE_SECONDS:
                    channel.task.cancel()
                elif not channel.ended:
                    running[channel.ticket.edge][name] = channel.frames
            for edge, frames in running.items():
                self._pubsub.send(edge, Alive("", self._pubsub.name, frames))
            await asyncio.sleep(protocol.BEAT_SECONDS)

    def _claim(self, entries: list[Any]) -> None:
        for entry, fields in filter(None, entries):
            if not (ticket := read_ticket(fields[1] if fields else b"")):
                self._pass_over(entry)
            elif ticket.call not in self._channels:
                QUEUE_WAIT.observe(max(0, time.time() - ticket.queued_at))
                channel = self._channels[ticket.call] = EdgeChannel(self._process, ticket)
                channel.task = asyncio.create_task(self._run(channel, entry))
                channel.task.add_done_callback(lambda _, name=ticket.call: self._channels.pop(name))  # type: ignore[misc]

    def _pass_over(self, entry: bytes) -> None:
        """Leave a ticket where a newer worker's reaper takes it at once, unless its edge must have given up."""
        if time.time() - int(entry.partition(b"-")[0]) / 1000 > self._limits.queue_wait_seconds + CLOCK_SKEW_SECONDS:
            self._remove(entry)
        else:
            self._store.tell("XCLAIM", keys.TICKETS, GROUP, GROUP, 0, entry, "IDLE", UNCLAIMED_MS, "JUSTID")

    def _remove(self, entry: bytes) -> None:
        self._store.tell("XACK", keys.TICKETS, GROUP, entry)
        self._store.tell("XDEL", keys.TICKETS, entry)

    async def _run(self, channel: EdgeChannel, entry: bytes) -> None:
        with contextlib.ExitStack() as held, contextlib.suppress(TimeoutError):
            try:
                request = await self._fetch(channel) if await self._make_room(channel, held) else None
            finally:
                # Until the edge knows of the claim, only the ticket can save the call from this worker's death.
                # Sent a turn later, the removal shares a round trip with the call's first reads.
                asyncio.get_running_loop().call_soon(self._remove, entry)
            if request:
                await self._answer(*request, channel)

    async def _make_room(self, channel: EdgeChannel, held: contextlib.ExitStack) -> bool:
        """A large body waits its turn. False if it was refused."""
        if (size := channel.ticket.size) > protocol.LARGE_BODY_BYTES:
            dialect = (await channel.pull([])).envelope.dialect  # The claim cannot wait for room.
            try:
                await asyncio.wait_for(self._large.take(size), self._limits.queue_wait_seconds)
            except TimeoutError:
                await refuse(channel, dialect, unavailable("Kedge is running as many large requests as it may."))
                return False
            held.callback(self._large.give, size)
        return True

    async def _fetch(self, channel: EdgeChannel) -> tuple[Envelope, bytes]:
        """The body. Most of it has usually come with the conversation's last call."""
        names = [(channel.ticket.tenant, digest) for digest in channel.ticket.pieces]
        pieces = [*(self._pieces.get(name, b"") for name in names), b""]
        lacking = [index for index, piece in enumerate(pieces) if not piece]
        for start in range(0, len(lacking), PULL_PIECES):
            indexes = lacking[start : start + PULL_PIECES]
            size = min(channel.ticket.size, len(indexes) * PIECE_BYTES)
            await self._transit.take(size)
            try:
                answer = await channel.pull(indexes)
            finally:
                self._transit.give(size)
            for index, piece in zip(indexes, answer.pieces, strict=True):
                pieces[index] = piece
                if index < min(len(names), self._pieces.maxsize // 3):
                    self._pieces[names[index]] = piece
        return answer.envelope, b"".join(pieces)

    def _on_note(self, note: AnyNote) -> None:
        for name, taken in note.calls.items() if isinstance(note, Alive) else [(note.call, 0)]:
            if channel := self._channels.get(name):
                channel.hear(taken)
        if not (channel := self._channels.get(note.call)):
            return
        if isinstance(note, Pieces) and channel.pieces and not channel.pieces.done():
            channel.pieces.set_result(note)
        elif isinstance(note, Cancel) and not channel.ended:
            channel.task.cancel()

    def _on_gone(self, edge: str) -> None:
        for channel in self._channels.values():
            if channel.ticket.edge == edge and not channel.ended:
                channel.task.cancel()


def read_ticket(packed: bytes) -> Ticket | None:
    """None for one that this version cannot run."""
    try:
        ticket = msgspec.msgpack.decode(packed, type=Ticket)
    except protocol.UNREADABLE:
        return None
    return ticket if ticket.version <= protocol.VERSION else None
