"""One provider attempt, as a worker puts it on the usage stream. Add fields with defaults; never change one."""

from typing import Literal

import msgspec

VERSION = 1
STREAM_FIELD = b"record"  # Each entry of the stream holds one record, as MessagePack, under this field.

OutcomeKind = Literal["ok", "failed", "cancelled"]
Shape = Literal["with-tools", "no-tools", "keep-warm"]
Cause = Literal[
    "first-call",
    "expired",
    "tools-changed",
    "system-changed",
    "history-edited",
    "setting-changed",
    "rerouted",
    "below-minimum",
    "provider-missed",
]


class Tokens(msgspec.Struct, frozen=True):
    input: int = 0  # Neither read from the cache nor written to it.
    cache_read: int = 0
    cache_write: int = 0  # Of either lifetime.
    cache_write_long: int = 0  # The part of `cache_write` with the long lifetime.
    output: int = 0

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write


class Miss(msgspec.Struct, frozen=True):
    cause: Cause
    detail: str  # Which tool, block, message or setting, or how long. It may hold a tool's name.
    tokens: int  # That a warm, unchanged prefix would have read, and this call did not.
    cost_usd: float | None  # What those tokens cost above their read price.


class Record(msgspec.Struct, frozen=True, kw_only=True):
    version: int = VERSION
    id: str  # Of this attempt. A record may be put on the stream twice; it counts once.
    request_id: str
    at: float  # Unix time at which the attempt began.
    tenant: str
    conversation: str
    dialect: str
    shape: Shape
    tool_count: int
    model: str  # The name that the client asked for.
    provider: str
    target_model: str
    outcome: OutcomeKind
    status: int  # The provider's HTTP status; 0 if it gave none.
    tokens: Tokens
    reports_cache: bool = True  # False where the provider gave no cache figures at all.
    cost_usd: float | None  # None where the price is unknown.
    baseline_usd: float | None  # The same call sent directly; 0 for a ping or retry that only Kedge would make.
    miss: Miss | None = None
    price_is_estimated: bool = False  # It is that of another model of the family.
    usage_is_estimated: bool = False  # The provider did not report all of it.
    key: str = ""  # The id of the client key.
    session: str = ""
    tags: dict[str, str] = {}
    keep_warm_usd: float = 0  # What `cache.keep_warm` would have saved, where it is off. It can be negative.

    @property
    def is_estimated(self) -> bool:
        return self.price_is_estimated or self.usage_is_estimated
