"""Reads a request's history, with the help of the digests that its conversation's last call left on this worker."""

import time
from weakref import WeakValueDictionary

import xxhash
from msgspec import Struct

from shared.queue.protocol import Envelope
from shared.recent import Recent
from workers.offload import compute
from workers.pipeline.history.chain import History, check
from workers.pipeline.history.parse import Parsed, Unchanged, parse, turns_start
from workers.pipeline.history.request import TURNS, Part, Request
from workers.pipeline.history.runs import RESTLESS_TURNS

SHORTEST_NAMED = 2048  # Bytes of turns. Fewer are parsed as fast as they are found.
SHARED_FIELDS = ("tools", "system", "instructions")
SCAN_SPEED = 16  # How much faster a body is searched than parsed.

# What the digests take, as measured on real sessions.
BYTES_PER_TURN = 900
BYTES_PER_BLOCK = 700
BODY_SHARE = 2  # Edited and translated turns are kept as text, so this part of a body counts if that is more.


class _Digests(Struct, frozen=True, eq=False):
    parsed: Parsed
    history: History


class Histories:
    def __init__(self, memory_mb: float) -> None:
        self._recent: Recent[_Digests] = Recent(memory_mb * 2**20, time.monotonic)
        self._heads: WeakValueDictionary[tuple[str, str, bytes], Part] = WeakValueDictionary()

    async def read(self, envelope: Envelope, body: bytes) -> History:
        """Raises `Refusal` for a request that is not sound."""
        names = _names(envelope, memoryview(body)[turns_start(envelope.dialect, body) :])
        earlier = self._recent.find(reversed(names))
        unchanged = Unchanged(envelope.dialect, body, earlier.parsed if earlier else None)
        size = len(body) - unchanged.size + len(body) // SCAN_SPEED
        parsed, history = await compute(envelope.tenant, size, self._parse, envelope, body, unchanged, earlier)
        history.unread_bytes = size
        if earlier and len(unchanged.turns) >= len(earlier.parsed.request.turns) - RESTLESS_TURNS:
            self._recent.drop(earlier)
        bare = history.request.without_loan()
        digests = _Digests(Parsed(bare, parsed.ends, parsed.separators), history.sent_as(bare))
        self._recent.add(envelope.tenant, digests, names, max(_size(history), len(body) // BODY_SHARE))
        return history

    def _parse(
        self, envelope: Envelope, body: bytes, unchanged: Unchanged, earlier: _Digests | None
    ) -> tuple[Parsed, History]:
        parsed = parse(envelope.dialect, body, unchanged)
        check(parsed.request)
        request = self._with_shared_head(envelope.tenant, parsed.request)
        return parsed, History(request, earlier.history if earlier else None)

    def _with_shared_head(self, tenant: str, request: Request) -> Request:
        """A program's conversations have one copy of its tools and system prompt between them."""
        given = {name: request.fields[name] for name in SHARED_FIELDS if name in request.fields}
        shared = {name: self._heads.setdefault((tenant, name, part.raw), part) for name, part in given.items()}
        return request.setting(**shared)


def _names(envelope: Envelope, listed: memoryview) -> list[bytes]:
    """Digests of samples from ever longer beginnings of the turns. A conversation's next call has most of the same."""
    running = xxhash.xxh3_128(f"{envelope.tenant}:{envelope.dialect_name}:".encode())
    names = []
    done = 0
    while (end := max(SHORTEST_NAMED, done + done // 2)) <= len(listed):
        running.update(listed[max(done, end - SHORTEST_NAMED) : end])
        names.append(running.digest())
        done = end
    return names


def _size(history: History) -> int:
    fields = sum(len(part.raw) for part in history.request.fields.values() if part is not TURNS)
    return 2 * fields + BYTES_PER_TURN * len(history.turns) + BYTES_PER_BLOCK * len(history.blocks)
