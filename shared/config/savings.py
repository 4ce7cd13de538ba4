"""The tables that say how Kedge saves: `cache` and `compression`."""

from typing import Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
)

from shared.config.read_tools import DEFAULT_READ_TOOLS
from shared.config.section import Section

Level = Literal["off", "safe", "dedupe"]


class Cache(Section):
    keep_warm: bool = False
    mend: bool = False  # Off unless asked for, since it moves text.
    keep_warm_memory_mb: PositiveFloat = 128
    history_memory_mb: float = Field(default=64, ge=1)
    ledger_days: PositiveFloat = 7
    fan_out_wait_seconds: NonNegativeFloat = 5

    @property
    def ledger_seconds(self) -> float:
        return self.ledger_days * 86400


class Compression(Section):
    level: Level | None = None  # Unset: `safe` on Redis, `off` on fakeredis.
    skip_tools: frozenset[str] = frozenset()
    read_tools: frozenset[str] = frozenset(DEFAULT_READ_TOOLS)
