"""A reply that is not streamed is held whole, so large ones take turns."""

from contextlib import ExitStack

from shared.queue.allowance import Allowance
from shared.queue.protocol import LARGE_BODY_BYTES
from workers.transports import Response

LARGE_AT_ONCE = 4

_turns = Allowance(LARGE_AT_ONCE)


async def read_whole(response: Response, tenant: str, held: ExitStack) -> bytes:
    """A large one keeps its turn until `held` is closed."""
    pieces = []
    size = 0
    async for piece in response.pieces():
        if size <= LARGE_BODY_BYTES < size + len(piece):
            await _turns.take(1, tenant)
            held.callback(_turns.give, 1, tenant)
        pieces.append(piece)
        size += len(piece)
    return b"".join(pieces)
