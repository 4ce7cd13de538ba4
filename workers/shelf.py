"""Bodies that wait for a conversation's next call or ping. All but the latest are compressed.

A call waits while its body is inflated, which LZ4 does three times as fast as zstd, from two fifths more bytes.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from weakref import WeakValueDictionary, ref

from lz4 import block as lz4

from shared.queue import protocol
from workers.pipeline.call import Call

PLAIN_BYTES = 16 << 20
PAUSE_SECONDS = 0.005  # Between steps of compressing, so that calls go first.
STEP_PIECES = 8


@dataclass(eq=False)
class _Packed:
    data: bytes


# Each call of a conversation has most of the last one's pieces, which are compressed only once.
_pieces: WeakValueDictionary[tuple[str, bytes], _Packed] = WeakValueDictionary()
_latest: "deque[ref[Shelved]]" = deque()  # Oldest first. Most have been dropped for a later call's body.
_latest_sizes: deque[int] = deque()


class Shelved:
    def __init__(self, tenant: str, body: bytes, digests: list[bytes]) -> None:
        """`digests` are those of its whole pieces."""
        self._body = body
        self._names = [(tenant, digest) for digest in digests]
        self._packed = list(map(_pieces.get, self._names))
        self._rest = b""
        if digests:
            _latest.append(ref(self))
            _latest_sizes.append(len(body))
            _make_room()

    def piece(self, index: int) -> bytes | memoryview:
        if self._body:
            return protocol.piece(self._body, index)
        packed = self._packed[index] if index < len(self._packed) else None
        return lz4.decompress(packed.data) if packed else self._rest

    def read(self) -> bytes:
        return self._body or b"".join(map(self.piece, range(len(self._packed) + 1)))

    def pack(self) -> None:
        lacking = [index for index, packed in enumerate(self._packed) if not packed]
        for index in lacking[:STEP_PIECES]:
            name = self._names[index]
            packed = _pieces.get(name) or _Packed(lz4.compress(self.piece(index)))
            self._packed[index] = _pieces[name] = packed
        if len(lacking) > STEP_PIECES:
            asyncio.get_running_loop().call_later(PAUSE_SECONDS, self.pack)
            return
        self._rest = bytes(self.piece(len(self._packed)))
        self._body = b""
        self._names = []


class ShelvedLoan:
    """Takes the text from a finished call's turns, and gives it back for a moment."""

    def __init__(self, call: Call) -> None:
        loan = call.history.request.loan
        assert loan
        body, self._lend = loan.suspend()
        self._body = Shelved(call.envelope.tenant, body, protocol.piece_digests(body))

    @contextlib.contextmanager
    def lent(self) -> Iterator[None]:
        loan = self._lend(self._body.read())
        try:
            yield
        finally:
            loan.end()


def _make_room() -> None:
    while sum(_latest_sizes) > PLAIN_BYTES:
        _latest_sizes.popleft()
        if oldest := _latest.popleft()():
            asyncio.get_running_loop().call_later(PAUSE_SECONDS, oldest.pack)
