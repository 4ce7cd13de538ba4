"""The form of the rollups in Redis. Each key is one day's, for one tenant or for all of them."""

import msgspec

from shared.usage.record import Miss, Record
from shared.usage.totals import Totals

EVERYONE = "*"  # No tenant can have this name. Summing here too keeps an admin's summary quick with many tenants.
GROUPS = ("shape", "model", "provider", "tenant", "conversation", "cause", "day", "hour")
STORED = "stored"  # A table by day, of the calls that were passed on to the database.
OPEN_GROUPS = ("model", "conversation")  # Clients can make any number of these.
NAME_LENGTH = 200
MISSES_PER_DAY = 50
CALLS_PER_DAY = 500  # Of one conversation.


class StoredAttempt(msgspec.Struct, frozen=True, array_like=True):
    """What is kept of one attempt. Stored as a JSON array: add fields at the end, with defaults."""

    id: str
    request_id: str
    at: float
    tenant: str
    conversation: str
    shape: str
    tool_count: int
    model: str
    provider: str
    target_model: str
    outcome: str
    status: int
    tokens: tuple[int, int, int, int]  # Fresh, read, written, output.
    cost_usd: float | None
    baseline_usd: float | None
    miss: Miss | None
    is_estimated: bool = False
    key: str = ""
    session: str = ""
    tags: dict[str, str] = {}  # Only in the database: they could take more of Redis's memory than all the rest.

    @property
    def is_ping(self) -> bool:
        return self.shape == "keep-warm"


encode = msgspec.json.Encoder().encode
decode_totals = msgspec.json.Decoder(Totals).decode
decode_call = msgspec.json.Decoder(StoredAttempt).decode


def call_of(record: Record) -> StoredAttempt:
    """Cut the names that a client chose to length, so that a call's size is bounded."""
    tokens = record.tokens
    return StoredAttempt(
        id=record.id,
        request_id=record.request_id,
        at=record.at,
        tenant=record.tenant,
        conversation=record.conversation[:NAME_LENGTH],
        shape=record.shape,
        tool_count=record.tool_count,
        model=record.model[:NAME_LENGTH],
        provider=record.provider,
        target_model=record.target_model[:NAME_LENGTH],
        outcome=record.outcome,
        status=record.status,
        tokens=(tokens.input, tokens.cache_read, tokens.cache_write, tokens.output),
        cost_usd=record.cost_usd,
        baseline_usd=record.baseline_usd,
        miss=record.miss and msgspec.structs.replace(record.miss, detail=record.miss.detail[:NAME_LENGTH]),
        is_estimated=record.is_estimated,
        key=record.key,
        session=record.session[:NAME_LENGTH],
    )


def conversation(tenant: str, name: str) -> str:
    """Two tenants may use one name. Tenant names hold no colon."""
    return f"{tenant}:{name}"
