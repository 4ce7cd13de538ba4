"""The `models` table: the names that clients ask for, and their targets."""

from typing import Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveInt,
)

from shared.config.section import Section


class Price(Section):
    """Dollars for a million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cache_read: NonNegativeFloat | None = None
    cache_write: NonNegativeFloat | None = None
    cache_write_1h: NonNegativeFloat | None = None


class Target(Section):
    provider: str
    model: str = Field(min_length=1)
    price: Price | None = None
    context_window: PositiveInt | None = None


class Model(Section):
    routing: Literal["ordered", "least-cost"] = "ordered"
    targets: tuple[Target, ...] = Field(min_length=1)
