"""A reply that is not streamed is held whole, so large ones take turns."""

from contextlib import ExitStack

from shared.queue.allowance import Allowance
from shared.queue.protocol import LARGE_BODY_BYTES
from workers.transports import Response

ROOM_BYTES = 256 << 20
UNKNOWN_BYTES = 64 << 20  # What a large one counts for until all of it has come.

_room = Allowance(ROOM_BYTES)


async def read_whole(response: Response, tenant: str, held: ExitStack) -> bytes:
    """A large one keeps its room until `held` is closed."""
    pieces = []
    size = 0
    with ExitStack() as reading:
        async for piece in response.pieces():
            if size <= LARGE_BODY_BYTES < size + len(piece):
                await _room.take(UNKNOWN_BYTES, tenant)
                reading.callback(_room.give, UNKNOWN_BYTES, tenant)
            pieces.append(piece)
            size += len(piece)
        reading.pop_all()
    if size > LARGE_BODY_BYTES:
        _room.keep(size, UNKNOWN_BYTES, tenant, held)
    return b"".join(pieces)
