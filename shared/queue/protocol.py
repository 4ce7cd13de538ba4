"""What edges and workers say to each other. Readers ignore fields that they do not know."""

import msgspec
import xxhash

from shared.dialects import DIALECTS, Dialect, DialectName

VERSION = 1  # A worker leaves a ticket of a later version to a newer worker.
GROUP = "workers"
MAX_BODY_BYTES = 32 << 20
MAX_SEPARATORS = 2_000_000  # Commas and opening brackets: more than any model's context holds.
LARGE_BODY_BYTES = 2 << 20  # Requests and whole replies above this take turns, each kind in a room of its own.
PIECE_BYTES = 32 << 10
WINDOW_BYTES = 256 << 10  # Of one reply, sent by the worker and not yet taken by the client.
BEAT_SECONDS = 1.0
HANDOVER_SECONDS = 0.002  # Redis, the edge and a local client may need a worker's core to pass a reply on.
SILENCE_SECONDS = 10.0  # After this long without a word, the other side counts as dead.
UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)  # What decoding a ticket or note can raise.


class Ticket(msgspec.Struct):
    """All that reaches Redis's disk of a queued call."""

    version: int
    call: str
    edge: str
    tenant: str
    size: int
    pieces: list[bytes]  # Digests of the body's whole pieces. A worker asks only for those that it lacks.
    queued_at: float


class Envelope(msgspec.Struct):
    """Everything about a call but its body. The headers hold the caller's provider key, and never a Kedge key."""

    request_id: str
    tenant: str
    dialect_name: DialectName = msgspec.field(name="dialect")
    action: str = ""  # "" for a model call; else "count_tokens", "compact", "models" or "embeddings".
    query: str = ""
    headers: dict[str, str] = {}
    key: str = ""  # The id of the client key.
    session: str = ""
    tags: dict[str, str] = {}
    key_models: tuple[str, ...] = ("*",)  # The key's own limits, which hold beside its tenant's.
    key_budget_usd: float | None = None
    key_budget_period: str = "month"
    trace: dict[str, str] = {}  # The W3C context of the span that the call belongs to.

    @property
    def dialect(self) -> Dialect:
        return DIALECTS[self.dialect_name]


class Note(msgspec.Struct, tag=True):
    call: str
    sender: str


class Pull(Note):
    """Worker to edge: claims the call, and asks for these pieces."""

    pieces: list[int]
    takes_offers: bool = False


class Offer(Note):
    """Edge to the worker that had the conversation's last call, in place of a ticket in the queue.

    The worker takes it with any note but `Cancel`, and calls no provider until the edge has answered that.
    """

    ticket: Ticket
    envelope: Envelope
    pieces: dict[int, bytes]  # Those that the worker is likely to lack.


class Pieces(Note):
    envelope: Envelope
    pieces: list[bytes]


class Started(Note):
    """Worker to edge: the provider may now be called, so the call must not be queued again."""

    stream: bool


class Frame(Note):
    """Worker to edge: the next piece of the reply. The first has the status and headers."""

    number: int
    data: bytes
    last: bool = False
    status: int = 0
    headers: dict[str, str] = {}
    size: int = 0  # Of the whole reply, if the first frame knows it.


class Cancel(Note):
    """Edge to worker: stop the call. Worker to edge: it declines the offer."""


class Alive(Note):
    """Either way: calls that the sender still runs, each with the frames sent or the bytes that the client has taken.

    These are totals, so the next note makes up for a lost one. The first from an edge also grants an offered call.
    """

    calls: dict[str, int]


class Gone(Note):
    """A process to itself: a publish did not reach `sender`. It arrives after all that `sender` said."""


class Scrape(Note):
    """To the fleet: send your metrics."""


class Metrics(Note):
    text: str


class Reload(Note):
    """To the fleet: read your config again."""


class Reloaded(Note):
    fault: str = ""  # Why the last good config stays.
    needs_restart: list[str] = []


AnyNote = Pull | Offer | Pieces | Started | Frame | Cancel | Alive | Gone | Scrape | Metrics | Reload | Reloaded


def piece(body: bytes, index: int) -> memoryview:
    return memoryview(body)[index * PIECE_BYTES : (index + 1) * PIECE_BYTES]


def piece_digests(body: bytes) -> list[bytes]:
    view = memoryview(body)
    ends = range(PIECE_BYTES, len(body) + 1, PIECE_BYTES)
    return [xxhash.xxh3_128_digest(view[end - PIECE_BYTES : end]) for end in ends]
