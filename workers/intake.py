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
from redis.exceptions import RedisError, ResponseError

from shared import keys, metrics, protocol
from shared.allowance import Allowance
from shared.dialects import unavailable
from shared.protocol import (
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
    Taken,
    Ticket,
)
from shared.role import Process
from shared.store import TIMEOUT_SECONDS, exchange
from workers.sink import Sink, refuse

PULL_PIECES = 32
TRANSIT_BYTES = 4 << 20  # Redis drops a subscriber whose backlog passes 32 MB, or 8 MB for a minute.
UNCLAIMED_MS = 2000  # A ticket that was read this long ago, and never claimed, was read by a dead worker.
IN_FLIGHT = Gauge("kedge_calls_in_flight", "Interactive calls that this worker is running.")
QUEUE_WAIT = Histogram("kedge_queue_wait_seconds", "From a call's ticket to its claim.", buckets=metrics.SECONDS)

Answer = Callable[[Envelope, bytes, Sink], Awaitable[None]]


class Line:
    """The connection of one call to its edge."""

    def __init__(self, process: Process, ticket: Ticket) -> None:
        self._post, self.ticket = process.post, ticket
        self.task: asyncio.Task[None]
        self.heard = time.monotonic()
        self.pieces: asyncio.Future[Pieces] | None = None
        self.window = Allowance(protocol.WINDOW_BYTES)
        self.ended = False
        self._frames = 0

    async def pull(self, indexes: list[int]) -> Pieces:
        self.pieces = asyncio.get_running_loop().create_future()
        self._post.send(self.ticket.edge, Pull(self.ticket.call, self._post.name, indexes))
        async with asyncio.timeout(protocol.SILENCE_SECONDS):
            return await self.pieces

    def started(self, stream: bool) -> None:
        self._post.send(self.ticket.edge, Started(self.ticket.call, self._post.name, stream))

    async def send(self, data: bytes, *, last: bool, status: int = 0, headers: dict[str, str] | None = None) -> None:
        step = protocol.WINDOW_BYTES // 4
        for start in range(0, len(data) or 1, step):
            piece = data[start : start + step]
            await self.window.take(len(piece))
            self.ended = last and start + step >= len(data)
            frame = Frame(self.ticket.call, self._post.name, self._frames, piece, self.ended, status, headers or {})
            self._post.send(self.ticket.edge, frame)
            self._frames, status, headers = self._frames + 1, 0, None


class Intake:
    def __init__(self, process: Process, answer: Answer) -> None:
        self._process, self._store, self._post, self._answer = process, process.store, process.post, answer
        self._limits = process.config.limits
        self._lines: dict[str, Line] = {}
        self._transit = Allowance(TRANSIT_BYTES)
        self._large = Allowance(int(self._limits.large_bodies_mb * 2**20))
        remembered = int(process.config.cache.history_memory_mb * 2**20)
        self._pieces: LRUCache[tuple[str, bytes], bytes] = LRUCache(remembered // PIECE_BYTES)
        process.post.on_note, process.post.on_gone = self._on_note, self._on_gone
        IN_FLIGHT.set_function(lambda: len(self._lines))

    async def is_taking_calls(self) -> bool:
        return self._post.listening.is_set() and not self._process.stopping.is_set()

    async def take_calls(self) -> None:
        """Run calls until the process is told to stop, then finish those that are begun."""
        connection, reaped = self._store.connection(), 0.0
        while not self._process.stopping.is_set():
            room = min(16, self._limits.calls_per_worker - len(self._lines))
            if not room or not self._post.listening.is_set():
                await asyncio.sleep(0.02)
                continue
            # Workers share one consumer name: a ticket is theirs only from the read to the claim.
            read = ("XREADGROUP", "GROUP", GROUP, GROUP, "COUNT", room, "BLOCK", 500, "STREAMS", keys.TICKETS, ">")
            try:
                if time.monotonic() - reaped > protocol.BEAT_SECONDS:
                    reaped = time.monotonic()
                    reap = ("XAUTOCLAIM", keys.TICKETS, GROUP, GROUP, UNCLAIMED_MS, "0", "COUNT", room)
                    self._claim((await self._store.ask(*reap))[1])
                    continue
                [streams] = await exchange(connection, [read], TIMEOUT_SECONDS + 0.5)
                if isinstance(streams, ResponseError):
                    raise streams
                self._claim(streams[0][1] if streams else [])
            except RedisError:
                self._store.tell("XGROUP", "CREATE", keys.TICKETS, GROUP, "0", "MKSTREAM")  # Redis may be a new one.
                await asyncio.sleep(0.05)
        await connection.disconnect(nowait=True)
        if tasks := [line.task for line in self._lines.values()]:
            await asyncio.wait(tasks, timeout=self._limits.drain_seconds)

    async def beat(self) -> None:
        """Show that this worker lives, and stop the calls that their edge no longer speaks of."""
        await self._post.listening.wait()
        while True:
            if await self.is_taking_calls():
                self._store.tell("SET", keys.WORKER_ALIVE, 1, "PX", int(5000 * protocol.BEAT_SECONDS))
            running, now = defaultdict(list), time.monotonic()
            for name, line in self._lines.items():
                if now - line.heard > 2 * protocol.SILENCE_SECONDS:
                    line.task.cancel()
                elif not line.ended:
                    running[line.ticket.edge].append(name)
            for edge, names in running.items():
                self._post.send(edge, Alive("", self._post.name, names))
            await asyncio.sleep(protocol.BEAT_SECONDS)

    def _claim(self, entries: list[Any]) -> None:
        for entry, fields in filter(None, entries):
            try:
                ticket = msgspec.msgpack.decode(fields[1], type=Ticket)
            except (msgspec.DecodeError, TypeError):
                ticket = None
            if not ticket or ticket.version > protocol.VERSION:
                continue  # It stays pending for a newer worker's reaper, until its edge deletes it.
            if ticket.call not in self._lines:
                QUEUE_WAIT.observe(max(0, time.time() - ticket.queued_at))
                line = self._lines[ticket.call] = Line(self._process, ticket)
                line.task = asyncio.create_task(self._run(line, entry))
                line.task.add_done_callback(lambda _, name=ticket.call: self._lines.pop(name))  # type: ignore[misc]

    async def _run(self, line: Line, entry: bytes) -> None:
        size = line.ticket.size if line.ticket.size > protocol.LARGE_BODY_BYTES else 0
        with contextlib.ExitStack() as held, contextlib.suppress(TimeoutError):
            self._store.tell("XACK", keys.TICKETS, GROUP, entry)
            self._store.tell("XDEL", keys.TICKETS, entry)
            if size:
                dialect = (await line.pull([])).envelope.dialect  # The claim cannot wait for room.
                try:
                    await asyncio.wait_for(self._large.take(size), self._limits.queue_wait_seconds)
                except TimeoutError:
                    await refuse(line, dialect, unavailable("Kedge is running as many large requests as it may."))
                    return
                held.callback(self._large.give, size)
            await self._answer(*await self._fetch(line), line)

    async def _fetch(self, line: Line) -> tuple[Envelope, bytes]:
        """The body. Most of it has usually come with the conversation's last call."""
        names = [(line.ticket.tenant, digest) for digest in line.ticket.pieces]
        pieces = [*(self._pieces.get(name, b"") for name in names), b""]
        lacking = [index for index, piece in enumerate(pieces) if not piece]
        for start in range(0, len(lacking), PULL_PIECES):
            indexes = lacking[start : start + PULL_PIECES]
            size = min(line.ticket.size, len(indexes) * PIECE_BYTES)
            await self._transit.take(size)
            try:
                answer = await line.pull(indexes)
            finally:
                self._transit.give(size)
            for index, piece in zip(indexes, answer.pieces, strict=True):
                pieces[index] = piece
                if index < min(len(names), self._pieces.maxsize // 3):
                    self._pieces[names[index]] = piece
        return answer.envelope, b"".join(pieces)

    def _on_note(self, note: AnyNote) -> None:
        for name in note.calls if isinstance(note, Alive) else [note.call]:
            if line := self._lines.get(name):
                line.heard = time.monotonic()
        if not (line := self._lines.get(note.call)):
            return
        if isinstance(note, Pieces) and line.pieces and not line.pieces.done():
            line.pieces.set_result(note)
        elif isinstance(note, Taken):
            line.window.give(note.size)
        elif isinstance(note, Cancel) and not line.ended:
            line.task.cancel()

    def _on_gone(self, edge: str) -> None:
        for line in self._lines.values():
            if line.ticket.edge == edge and not line.ended:
                line.task.cancel()
