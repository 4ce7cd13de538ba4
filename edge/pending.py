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
        self.id = ""  # Empty until it is queued, and while it waits to be queued again.
        self.worker = ""
        self.ticket: Ticket
        self.entry = b""  # Its ticket's place in the stream.
        self.offer: asyncio.TimerHandle | None = None  # Runs until the worker that it was offered to answers.
        self.takes_offers = False  # Its worker is of a version that knows `Offer`.
        self.queueings = 0
        self.heard = 0.0  # When it was queued, or its worker last spoke of it.
        self.started = False
        self.stream = False
        self.received = 0  # Frames.
        self.taken = 0  # Bytes that the client has taken.
        self.told = 0  # How many of those the worker knows of.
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
