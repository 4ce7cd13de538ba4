"""Notes between processes, over pub/sub, so that they never reach Redis's disk."""

import asyncio
import contextlib
import secrets
from collections.abc import Callable
from functools import partial

import msgspec
import structlog
from redis.exceptions import RedisError

from shared.queue.protocol import BEAT_SECONDS, HANDOVER_SECONDS, UNREADABLE, AnyNote, Gone, Metrics, Reload, Scrape
from shared.redis import keys
from shared.redis.store import Store
from shared.telemetry import metrics

log = structlog.get_logger()
SILENT_BEATS = 8
GATHER_SECONDS = 0.001
_encode = msgspec.msgpack.Encoder().encode
_split = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode
_decode = msgspec.msgpack.Decoder(AnyNote).decode


class PubSub:
    """One subscription for a whole process. Notes for one receiver, sent in one turn of the loop, go together."""

    def __init__(self, store: Store, role: str) -> None:
        self.name = f"{role}-{secrets.token_hex(6)}"
        self.listening = asyncio.Event()
        self.on_note: Callable[[AnyNote], None] = lambda _: None
        self.on_gone: Callable[[str], None] = lambda _: None  # Given a receiver that a publish did not reach.
        self.on_lost: Callable[[], None] = lambda: None  # The subscription broke, so any note may have been missed.
        self.on_reload: Callable[[Reload], None] = lambda _: None
        self._store = store
        self._outbox: dict[str, list[AnyNote]] = {}
        self._flushing: asyncio.TimerHandle | None = None
        self._unheard = 0  # Beats since the last message.

    def send(self, receiver: str, note: AnyNote, *, may_wait: bool = False) -> None:
        """A note that may wait does so for a millisecond, in which others join it."""
        self._outbox.setdefault(receiver, []).append(note)
        loop = asyncio.get_running_loop()
        if may_wait:
            self._flushing = self._flushing or loop.call_later(GATHER_SECONDS, self.flush)
        else:
            loop.call_soon(self.flush)

    def hurry(self) -> None:
        """Write the notes to Redis before this turn of the loop ends, since a client is waiting on them."""
        self.flush()
        self._store.flush()

    def flush(self) -> None:
        if self._flushing:
            self._flushing.cancel()
        outbox = self._outbox
        self._outbox = {}
        self._flushing = None
        for receiver, notes in outbox.items():
            reached = self._store.ask("PUBLISH", keys.inbox(receiver), _encode(notes))
            reached.add_done_callback(partial(self._published, receiver))

    async def broadcast(self, note: AnyNote) -> int:
        """Send a note to every process, this one included, and say how many that is."""
        return int(await self._store.ask("PUBLISH", keys.FLEET, _encode([note])))

    async def listen(self) -> None:
        link = self._store.link()
        link.on_message = self._on_message
        link.on_lost = self._lose
        try:
            while True:
                if not self.listening.is_set():
                    with contextlib.suppress(RedisError):
                        await asyncio.gather(
                            *(link.ask("SUBSCRIBE", name) for name in (keys.inbox(self.name), keys.FLEET))
                        )
                        self._unheard = 0
                        self.listening.set()
                # Hearing itself is how a process tells a quiet subscription from a dead one.
                self._store.tell("PUBLISH", keys.inbox(self.name), _encode([]))
                self._unheard += 1
                if self._unheard > SILENT_BEATS:
                    link.close()
                await asyncio.sleep(BEAT_SECONDS if self.listening.is_set() else 0.2)
        finally:
            self.listening.clear()
            link.close()

    def _on_message(self, message: bytes) -> None:
        self._unheard = 0
        for note in read_notes(message):
            self._deliver(note)

    def _lose(self) -> None:
        if self.listening.is_set():
            self.listening.clear()
            log.warning("lost Redis")
            self.on_lost()

    def _deliver(self, note: AnyNote) -> None:
        if isinstance(note, Scrape):
            # A reply that has just ended is metered after this pause and one more turn of the loop.
            loop = asyncio.get_running_loop()
            loop.call_later(HANDOVER_SECONDS, loop.call_soon, self._send_metrics, note)
        elif isinstance(note, Reload):
            self.on_reload(note)
        elif isinstance(note, Gone):
            self.on_gone(note.sender)
        else:
            self.on_note(note)

    def _send_metrics(self, note: Scrape) -> None:
        self.send(note.sender, Metrics(note.call, self.name, metrics.exposition()))

    def _published(self, receiver: str, reached: asyncio.Future[int]) -> None:
        if not reached.exception() and reached.result() == 0 and receiver != self.name:
            self.send(self.name, Gone("", receiver))


def read_notes(message: bytes) -> list[AnyNote]:
    """The notes that this version can read. One of a newer kind does not spoil those beside it."""
    notes = []
    with contextlib.suppress(*UNREADABLE):
        for packed in _split(message):
            with contextlib.suppress(*UNREADABLE):
                notes.append(_decode(packed))
    return notes
