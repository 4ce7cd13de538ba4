"""Server-sent events, read from pieces cut anywhere."""

import re
from codecs import BOM_UTF8
from typing import NamedTuple

from shared import wire

_USUAL = re.compile(rb"(?:event: ([\w.]*)\n)?data: (.*)")  # Nearly every event, read in one step.


class Event(NamedTuple):
    name: str
    data: bytes

    def encode(self) -> bytes:
        head = b"event: %b\n" % self.name.encode() if self.name else b""
        return b"%bdata: %b\n\n" % (head, self.data.replace(b"\n", b"\ndata: "))


DONE = Event("", b"[DONE]")
COMMENT = b": keep-alive\n\n"


def named(payload: wire.Json) -> Event:
    """An event of the Messages or Responses dialect, which repeat its type as its name."""
    return Event(payload["type"], wire.dumps(payload))


def unnamed(payload: wire.Json) -> Event:
    return Event("", wire.dumps(payload))


class Run(Event):
    """Events, as they came, that the reader was told not to take apart."""

    def encode(self) -> bytes:
        return self.data

    def split(self) -> tuple[Event, "Run"]:
        """The first event, and the rest."""
        frame, _, rest = self.data.partition(b"\n\n")
        return _event(frame) or Event("", b""), Run("", rest)


class Reader:
    def __init__(self, opaque: re.Pattern[bytes] | None = None) -> None:
        """`opaque` matches runs of whole events, in its one group, that need only be passed on."""
        self._opaque = opaque
        self._partial = bytearray()
        self._after_return = False

    @property
    def held(self) -> int:
        """Bytes of the event that is not yet whole."""
        return len(self._partial)

    def feed(self, piece: bytes) -> list[Event]:
        """The events that this piece completes. Comments are left out."""
        if not piece:
            return []
        split_line_end = self._after_return and piece.startswith(b"\n")
        self._after_return = piece.endswith(b"\r")
        searched = max(0, len(self._partial) - 1)
        if b"\r" in piece or split_line_end:
            piece = piece[split_line_end:].replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        self._partial += piece
        end = self._partial.rfind(b"\n\n", searched)
        if end < 0:
            return []
        whole = bytes(self._partial[: end + 2])
        events = list[Event]()
        del self._partial[: end + 2]
        for index, part in enumerate(self._opaque.split(whole) if self._opaque else [whole]):
            events += [Run("", part)] if index % 2 else filter(None, map(_event, part.split(b"\n\n")))
        return events

    def close(self) -> list[Event]:
        """The last event, where the stream has ended without a blank line."""
        event = _event(bytes(self._partial).strip(b"\n"))
        return [event] if event else []


def _event(frame: bytes) -> Event | None:
    if not frame:
        return None
    if usual := _USUAL.fullmatch(frame):
        return Event((usual[1] or b"").decode(), usual[2])
    frame = frame.removeprefix(BOM_UTF8)
    if frame.lstrip().startswith((b"{", b"[")):  # A whole reply or an error, where a stream was due.
        return Event("", frame.strip())
    name = b""
    data = []
    for line in frame.split(b"\n"):
        field, _, value = line.partition(b":")
        if field == b"data":
            data.append(value.removeprefix(b" "))
        elif field == b"event":
            name = value.removeprefix(b" ")
    return Event(name.decode(errors="replace"), b"\n".join(data)) if data else None
