"""Files, items and results: Redis lists of compressed chunks, so that no command or reply is large."""

import sys
from collections.abc import AsyncIterable, AsyncIterator

from shared.batches import room
from shared.batches.records import DAY, together
from shared.redis.store import Store

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CHUNK_BYTES = 256 << 10


def pack(chunk: bytes) -> bytes:
    return zstd.compress(chunk, 1)


async def append(store: Store, key: str, packed: bytes, size: int) -> None:
    """The list lapses unless a record is saved for it, so an edge that dies in an upload leaves nothing for good."""
    await together(store, [("RPUSH", key, packed), ("EXPIRE", key, DAY), room.charging(key, size)])


async def read(store: Store, key: str, at_once: int = 1) -> AsyncIterator[bytes]:
    """Up to `at_once` chunks are joined, for as long as they are small."""
    start = 0
    count = 1
    while chunks := await store.client.execute_command("LRANGE", key, start, start + count - 1):
        start += len(chunks)
        count = min(at_once, 2 * count)
        piece = b""
        for chunk in chunks:
            piece += zstd.decompress(chunk)
            if len(piece) >= CHUNK_BYTES:
                yield piece
                piece = b""
                count = 1
        if piece:
            yield piece


async def lines(pieces: AsyncIterable[bytes], longest: int) -> AsyncIterator[bytes]:
    """A line that passes `longest` is given unfinished, and is the last."""
    line = bytearray()
    async for piece in pieces:
        *ends, rest = piece.split(b"\n")
        for end in ends:
            yield bytes(line) + end
            line.clear()
        line += rest
        if len(line) > longest:
            break
    yield bytes(line)
