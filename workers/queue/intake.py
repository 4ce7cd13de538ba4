"""The worker's side of the queue: it claims tickets, fetches their bodies from the edge, and sends frames back."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from prometheus_client import Gauge, Histogram
from redis.exceptions import RedisError

from shared.queue import protocol
from shared.queue.protocol import GROUP, Alive, AnyNote, Cancel, Envelope, Offer, Pieces, Ticket
from shared.redis import keys, presence
from shared.redis.link import Link
from shared.server.role import Process
from shared.telemetry import metrics
from workers.queue.edge_channel import EdgeChannel
from workers.queue.fetch import Fetcher
from workers.queue.occupancy import Occupancy
from workers.sink import Sink

UNCLAIMED_MS = 2000  # A ticket that was read this long ago, and never claimed, was read by a dead worker.
ALIVE_MS = int(5000 * protocol.BEAT_SECONDS)
CLOCK_SKEW_SECONDS = 60
TICKETS_AT_ONCE = 16
PAUSE_SECONDS = 0.02
IN_FLIGHT = Gauge("kedge_calls_in_flight", "Interactive calls that this worker is running.")
QUEUE_WAIT = Histogram("kedge_queue_wait_seconds", "From a call's ticket to its claim.", buckets=metrics.SECONDS)

Answering = Callable[[Envelope, bytes, Sink], Awaitable[None]]


class Intake:
    def __init__(self, process: Process, answer: Answering) -> None:
        self._process = process
        self._store = process.store
        self._pubsub = process.pubsub
        self._answer = answer
        self._limits = process.config.limits
        self._channels: dict[str, EdgeChannel] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._occupancy = Occupancy(self._limits)
        self._fetcher = Fetcher(process.config)
        self._looked_at = b"0"  # The last ticket that this worker saw while it was full.
        self._reaped_at = 0.0
        self._reaped_to = b"0"  # Where the search for dead workers' tickets goes on.
        process.pubsub.on_note = self._on_note
        process.pubsub.on_gone = self._on_gone
        process.pubsub.on_lost = self._on_lost
        IN_FLIGHT.set_function(lambda: len(self._channels))

    async def is_taking_calls(self) -> bool:
        return self._pubsub.listening.is_set() and not self._process.stopping.is_set()

    async def take_calls(self) -> None:
        """Run calls until the process is told to stop, then finish those that are begun."""
        link = self._store.link()
        while not self._process.stopping.is_set():
            room = min(TICKETS_AT_ONCE, self._occupancy.free_slots)
            if not self._pubsub.listening.is_set():
                await asyncio.sleep(PAUSE_SECONDS)
            elif room <= 0:
                await self._take_fair_shares()
                await asyncio.sleep(PAUSE_SECONDS)
            else:
                await self._take_tickets(link, room)
        link.close()
        await self._drain()

    async def beat(self) -> None:
        """Show that this worker lives, and stop the calls that their edge no longer speaks of."""
        await self._pubsub.listening.wait()
        while True:
            if await self.is_taking_calls():
                presence.show(self._store, keys.WORKER_ALIVE, ALIVE_MS)
            self._looked_at = b"0"  # A tenant's share may have room by now.
            running: dict[str, dict[str, int]] = defaultdict(dict)
            now = time.monotonic()
            for name, channel in self._channels.items():
                if now - channel.heard > 2 * protocol.SILENCE_SECONDS:
                    self._tasks[name].cancel()
                elif not channel.ended:
                    running[channel.ticket.edge][name] = channel.frames
            for edge, frames in running.items():
                self._pubsub.send(edge, Alive("", self._pubsub.name, frames))
            await asyncio.sleep(protocol.BEAT_SECONDS)

    async def _take_tickets(self, link: Link, most: int) -> None:
        """Workers share one consumer name: a ticket is theirs only from the read to the claim."""
        try:
            if time.monotonic() - self._reaped_at > protocol.BEAT_SECONDS:
                self._reaped_at = time.monotonic()
                reap = ("XAUTOCLAIM", keys.TICKETS, GROUP, GROUP, UNCLAIMED_MS, self._reaped_to, "COUNT", most)
                self._reaped_to, entries, *_ = await self._store.ask(*reap)
            else:
                read = ("XREADGROUP", "GROUP", GROUP, GROUP, "COUNT", most, "BLOCK", 500, "STREAMS", keys.TICKETS, ">")
                streams = await link.ask(*read)
                entries = streams[0][1] if streams else []
            self._claim(entries)
        except RedisError:
            self._store.tell("XGROUP", "CREATE", keys.TICKETS, GROUP, "0", "MKSTREAM")  # Redis may be a new one.
            await asyncio.sleep(0.05)

    async def _drain(self) -> None:
        if tasks := list(self._tasks.values()):
            await asyncio.wait(tasks, timeout=self._limits.drain_seconds)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)  # A cancelled call is metered on its way out.

    async def _take_fair_shares(self) -> None:
        """While full, take the calls of tenants that have less than their share, and leave the rest in the queue."""
        with contextlib.suppress(RedisError):
            entries = await self._store.ask("XRANGE", keys.TICKETS, b"(" + self._looked_at, "+", "COUNT", 500)
            for entry, fields in entries:
                self._looked_at = entry
                if (ticket := read_ticket(fields[1])) and self._occupancy.has_room(ticket):
                    self._start(ticket, entry, None)

    def _claim(self, entries: list[Any]) -> None:
        for entry, fields in filter(None, entries):
            if ticket := read_ticket(fields[1] if fields else b""):
                self._start(ticket, entry, None)
            else:
                self._pass_over(entry)

    def _consider(self, offer: Offer) -> None:
        ticket = offer.ticket
        can_run = ticket.version <= protocol.VERSION and self._occupancy.has_room(ticket)
        if can_run and not self._process.stopping.is_set():
            self._start(ticket, None, offer)
        else:
            self._pubsub.send(offer.sender, Cancel(offer.call, self._pubsub.name))

    def _start(self, ticket: Ticket, entry: bytes | None, offer: Offer | None) -> None:
        if ticket.call in self._channels:
            return
        QUEUE_WAIT.observe(max(0, time.time() - ticket.queued_at))
        channel = self._channels[ticket.call] = EdgeChannel(self._process, ticket)
        self._occupancy.enter(ticket, channel.held)
        task = self._tasks[ticket.call] = asyncio.create_task(self._run(channel, entry, offer))
        task.add_done_callback(lambda _: self._finish(ticket))

    def _finish(self, ticket: Ticket) -> None:
        self._channels.pop(ticket.call).held.close()
        self._occupancy.leave(ticket)
        if self._tasks.pop(ticket.call).cancelled():
            self._fetcher.forget(ticket)

    def _pass_over(self, entry: bytes) -> None:
        """Leave a ticket where a newer worker's reaper takes it at once, unless its edge must have given up."""
        if time.time() - int(entry.partition(b"-")[0]) / 1000 > self._limits.queue_wait_seconds + CLOCK_SKEW_SECONDS:
            self._remove(entry)
        else:
            self._store.tell("XCLAIM", keys.TICKETS, GROUP, GROUP, 0, entry, "IDLE", UNCLAIMED_MS, "JUSTID")

    def _remove(self, entry: bytes) -> None:
        self._store.tell("XACK", keys.TICKETS, GROUP, entry)
        self._store.tell("XDEL", keys.TICKETS, entry)

    async def _run(self, channel: EdgeChannel, entry: bytes | None, offer: Offer | None) -> None:
        with contextlib.suppress(TimeoutError):
            try:
                if not await self._fetcher.make_room(channel):
                    return
                answering = self._answer(*await self._fetcher.fetch(channel, offer), channel)
            finally:
                # Until the edge knows of the claim, only the ticket can save the call from this worker's death.
                # Sent a turn later, the removal shares a round trip with the call's first reads.
                if entry:
                    asyncio.get_running_loop().call_soon(self._remove, entry)
            await answering

    def _on_note(self, note: AnyNote) -> None:
        if isinstance(note, Offer):
            self._consider(note)
        elif isinstance(note, Alive):
            for name in note.calls.keys() & self._channels.keys():
                self._channels[name].hear(note.calls[name])
        elif channel := self._channels.get(note.call):
            if isinstance(note, Pieces):
                channel.receive(note)
            elif isinstance(note, Cancel) and not channel.ended:
                self._tasks[note.call].cancel()

    def _on_lost(self) -> None:
        """A call that its client has sent again must not be retried here, with edits that Redis may have lost."""
        for channel in self._channels.values():
            channel.doubt()

    def _on_gone(self, edge: str) -> None:
        for name, channel in self._channels.items():
            if channel.ticket.edge == edge and not channel.ended:
                self._tasks[name].cancel()


def read_ticket(packed: bytes) -> Ticket | None:
    """None for one that this version cannot run."""
    try:
        ticket = msgspec.msgpack.decode(packed, type=Ticket)
    except protocol.UNREADABLE:
        return None
    return ticket if ticket.version <= protocol.VERSION else None
