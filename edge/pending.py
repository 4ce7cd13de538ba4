"""A call on the edge that waits for its reply."""

import asyncio
from collections import deque
from collections.abc import Callable

import structlog
from prometheus_client import Counter

from shared.dialects.errors import Refusal
from shared.queue.protocol import Envelope, Frame, Ticket

BROKEN = Counter("kedge_broken_replies", "Replies that Kedge had to end with an error.", ["reason"])
log = structlog.get_logger()


class Pending:
    def __init__(self, envelope: Envelope, body: bytes, release: Callable[[], None]) -> None:
        self.envelope = envelope
        self.body = body
        self._release = release  # Called once the body is no longer held.
        self.id = self.worker = ""
        self.ticket: Ticket
        self.entry = b""  # Its ticket's place in the stream.
        self.offer: asyncio.TimerHandle | None = None  # Runs until the worker that it was offered to answers.
        self.takes_offers = False  # Its worker does.
        self.queueings = 0
        self.heard = 0.0
        self.started = self.stream = False
        self.received = 0
        self.taken = self.told = 0  # Bytes that the client has taken, now and when the worker was last told.
        self.frames: deque[Frame] = deque()
        self.ended = False
        self.fault: Refusal | None = None
        self.changed = asyncio.Event()

    def drop_body(self) -> None:
        self.body = b""
        self._release()

    def fail(self, reason: str, refusal: Refusal) -> None:
        if not (self.ended or self.fault):
            BROKEN.labels(reason).inc()
            log.warning("broken reply", request_id=self.envelope.request_id, reason=reason)
            self.fault = refusal
            self.changed.set()
