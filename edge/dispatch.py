"""The edge's side of the queue: it puts out a ticket, hands the body to the worker that claims it, and takes frames."""

import asyncio
import contextlib
import secrets
import time
from collections import defaultdict
from collections.abc import AsyncIterator

import msgspec
from prometheus_client import Counter, Gauge
from redis.exceptions import RedisError

from edge.affinity import Affinity
from edge.pending import Pending
from shared.dialects.errors import unavailable
from shared.queue import protocol
from shared.queue.allowance import OVERDRAFT
from shared.queue.protocol import Alive, AnyNote, Cancel, Frame, Pieces, Pull, Started, Ticket
from shared.redis import keys
from shared.redis.store import Script
from shared.server.role import Process

MOST_QUEUEINGS = 3  # A request that kills its worker must not kill them all.
OFFER_SECONDS = 0.25
MODEST_SHARE = 20  # A tenant with under this part of the queue may join it when it is full.
IN_FLIGHT = Gauge("kedge_edge_calls_in_flight", "Calls that this edge has queued or is relaying.")
REQUEUED = Counter("kedge_requeued", "Calls queued again because their worker died before it called a provider.")
NO_WORKER = "No Kedge worker is running."
NO_REDIS = "Kedge cannot use its Redis."
LOST_FRAME = "Part of the reply was lost inside Kedge."

_QUEUE_IS_FULL = 1
# Gives the ticket's place in the stream, or 0 if no worker is running, or `_QUEUE_IS_FULL`.
_ENQUEUE = Script("""
if redis.call('EXISTS', KEYS[2]) == 0 then return 0 end
if redis.call('XLEN', KEYS[1]) >= tonumber(ARGV[2]) then return 1 end
return redis.call('XADD', KEYS[1], '*', 'ticket', ARGV[1])
""")


class Dispatcher:
    def __init__(self, process: Process) -> None:
        self._store = process.store
        self._pubsub = process.pubsub
        self._limits = process.config.limits
        self._calls: dict[str, Pending] = {}
        self._affinity = Affinity()
        self._pubsub.on_lost = self._on_lost
        IN_FLIGHT.set_function(lambda: len(self._calls))

    @contextlib.asynccontextmanager
    async def running(self, call: Pending) -> AsyncIterator[None]:
        """Queue a call. Leaving the block before its last frame cancels it."""
        try:
            await self._enqueue(call)
            yield
        finally:
            self.cancel(call)

    def cancel(self, call: Pending) -> None:
        call.drop_body()
        self._close_offer(call)
        if not self._calls.pop(call.id, None) or call.ended:
            return
        if call.worker:
            self._pubsub.send(call.worker, Cancel(call.id, self._pubsub.name))
        elif call.entry:
            self._store.tell("XDEL", keys.TICKETS, call.entry)

    async def next_frame(self, call: Pending, seconds: float) -> Frame | None:
        """The next frame, or None after that long without one. Raises `Refusal` if the reply cannot go on."""
        while not call.frames:
            if call.fault:
                raise call.fault
            if not call.id:  # Its worker has died or declined it.
                await self._enqueue(call)
                continue
            call.changed.clear()
            try:
                async with asyncio.timeout(seconds):
                    await call.changed.wait()
            except TimeoutError:
                return None
        frame = call.frames.popleft()
        # Those that are here go in one write, up to any that has a status of its own.
        while call.frames and not call.frames[0].status and len(frame.data) < protocol.WINDOW_BYTES // 4:
            following = call.frames.popleft()
            frame.data += following.data
            frame.last = following.last
        call.taken += len(frame.data)
        if call.taken - call.told >= protocol.WINDOW_BYTES // 4 and not call.ended:
            self._pubsub.send(call.worker, Alive("", self._pubsub.name, {call.id: call.taken}))
            call.told = call.taken
        return frame

    async def has_worker(self) -> bool:
        with contextlib.suppress(RedisError):
            return self._pubsub.listening.is_set() and bool(await self._store.ask("EXISTS", keys.WORKER_ALIVE))
        return False

    def on_note(self, note: AnyNote) -> None:
        match note:
            case Pull():
                self._on_pull(note)
            case Started():
                self._on_started(note)
            case Frame():
                self._on_frame(note)
            case Alive():
                self._on_alive(note)
            case Cancel():
                self._on_offer_declined(note)

    def on_gone(self, worker: str) -> None:
        for call in [call for call in self._calls.values() if call.worker == worker and not call.ended]:
            if call.started or call.received or call.queueings >= MOST_QUEUEINGS:
                call.fail("dead-worker", unavailable("The Kedge worker that ran this call has stopped."))
            else:
                REQUEUED.inc()
                self._queue_again(call)

    async def watch(self) -> None:
        """End the calls that nobody will answer, and tell each worker which of its calls are still wanted."""
        while True:
            await asyncio.sleep(protocol.BEAT_SECONDS)
            has_worker = all(call.worker for call in self._calls.values()) or await self.has_worker()
            wanted: dict[str, dict[str, int]] = defaultdict(dict)
            now = time.monotonic()
            for call in [call for call in self._calls.values() if not call.offer]:
                if call.worker:
                    wanted[call.worker][call.id] = call.taken
                    if now - call.heard > protocol.SILENCE_SECONDS:
                        call.fail("silence", unavailable("Kedge lost touch with the worker that ran this call."))
                elif not has_worker:
                    call.fail("no-worker", unavailable(NO_WORKER))
                elif now - call.heard > self._limits.queue_wait_seconds:
                    call.fail("queue-wait", unavailable("Every Kedge worker is busy."))
            for worker, taken in wanted.items():
                self._pubsub.send(worker, Alive("", self._pubsub.name, taken))

    def _on_pull(self, note: Pull) -> None:
        """The first worker to ask for a call's body has claimed it."""
        if (call := self._calls.get(note.call)) and not call.worker:
            call.worker = note.sender
        if call := self._heard_of(note.call, note.sender):
            call.takes_offers = note.takes_offers
            pieces = [bytes(protocol.piece(call.body, index)) for index in note.pieces]
            self._pubsub.send(call.worker, Pieces(call.id, self._pubsub.name, call.envelope, pieces))

    def _on_started(self, note: Started) -> None:
        if call := self._heard_of(note.call, note.sender):
            call.started = True
            call.stream = note.stream
            call.drop_body()
            if call.takes_offers:
                self._affinity.remember(call.ticket, call.worker)

    def _on_frame(self, frame: Frame) -> None:
        if not (call := self._heard_of(frame.call, frame.sender)):
            return
        if frame.number != call.received:
            call.fail("gap", unavailable(LOST_FRAME))
            return
        call.received += 1
        call.ended = frame.last
        call.frames.append(frame)
        call.changed.set()

    def _on_alive(self, note: Alive) -> None:
        for name, frames in note.calls.items():
            if (call := self._heard_of(name, note.sender)) and frames != call.received:
                call.fail("gap", unavailable(LOST_FRAME))

    def _on_offer_declined(self, note: Cancel) -> None:
        if (call := self._calls.get(note.call)) and call.offer:
            self._queue_again(call)

    async def _enqueue(self, call: Pending) -> None:
        if not self._pubsub.listening.is_set():
            raise unavailable(NO_REDIS)
        call.id = secrets.token_hex(8)
        call.heard = time.monotonic()
        call.queueings += 1
        self._calls[call.id] = call
        pieces = protocol.piece_digests(call.body)
        tenant = call.envelope.tenant
        call.ticket = Ticket(protocol.VERSION, call.id, self._pubsub.name, tenant, len(call.body), pieces, time.time())
        if call.queueings == 1 and self._offer(call):
            return
        entry = await self._add_ticket(call, self._limits.queue_length)
        if entry == _QUEUE_IS_FULL and self._is_modest(call):
            entry = await self._add_ticket(call, OVERDRAFT * self._limits.queue_length)
        if isinstance(entry, int):
            raise unavailable("Kedge's queue is full." if entry == _QUEUE_IS_FULL else NO_WORKER)
        call.entry = entry

    async def _add_ticket(self, call: Pending, longest: int) -> bytes | int:
        names = [keys.TICKETS, keys.WORKER_ALIVE]
        entry: bytes | int = await self._store.run(_ENQUEUE, names, msgspec.msgpack.encode(call.ticket), longest)
        return entry

    def _is_modest(self, call: Pending) -> bool:
        """Whether it is others who have filled the queue."""
        queued = [other for other in self._calls.values() if other.entry and not other.worker]
        own = sum(other.envelope.tenant == call.envelope.tenant for other in queued)
        return own < self._limits.queue_length / MODEST_SHARE

    def _offer(self, call: Pending) -> bool:
        if not (offered := self._affinity.offer(call.ticket, call.envelope, call.body)):
            return False
        call.worker, offer = offered
        call.takes_offers = True
        call.offer = asyncio.get_running_loop().call_later(OFFER_SECONDS, self._queue_again, call)
        self._pubsub.send(call.worker, offer)
        self._pubsub.hurry()
        return True

    def _grant(self, call: Pending) -> None:
        self._close_offer(call)
        self._pubsub.send(call.worker, Alive("", self._pubsub.name, {call.id: 0}))

    def _close_offer(self, call: Pending) -> None:
        if call.offer:
            call.offer.cancel()
            call.offer = None
            self._affinity.close(call.worker)

    def _queue_again(self, call: Pending) -> None:
        """Under a new id, so that whatever its last worker still says of it is answered with `Cancel`."""
        self._close_offer(call)
        del self._calls[call.id]
        call.id = ""
        call.worker = ""
        call.changed.set()

    def _heard_of(self, name: str, worker: str) -> Pending | None:
        """The call, if it is this worker's to run. Otherwise the worker is told to stop."""
        call = self._calls.get(name)
        if call and call.worker == worker and not call.fault:
            if call.offer:
                self._grant(call)
            call.heard = time.monotonic()
            return call
        if not call or call.worker:
            self._pubsub.send(worker, Cancel(name, self._pubsub.name))
        return None

    def _on_lost(self) -> None:
        """No call can be trusted to be whole, or safely queued again: its `Started` may be among the missed notes."""
        for call in self._calls.values():
            call.fail("no-redis", unavailable(NO_REDIS))
