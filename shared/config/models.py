"""The `models` table: the names that clients ask for, and their targets."""

from typing import Literal

from pydantic import Field, JsonValue, NonNegativeFloat, PositiveInt, field_validator

from shared.config.section import Section

Routing = Literal["ordered", "least-cost", "spread"]
ASKED_NAME = "{model}"
AFTER_SLASH = "{after_slash}"  # For names such as `anthropic/claude-opus-5-6`.
_CLIENTS_FIELDS = frozenset({"model", "messages", "input", "system", "instructions", "tools", "stream"})


class Price(Section):
    """Dollars for a million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cache_read: NonNegativeFloat | None = None
    cache_write: NonNegativeFloat | None = None
    cache_write_1h: NonNegativeFloat | None = None

    def times(self, factor: float) -> "Price":
        return Price(**{name: rate * factor for name, rate in self if rate is not None})


class Target(Section):
    provider: str
    model: str = Field(min_length=1)  # `{model}` stands for the name that was asked.
    stands_for: str | None = Field(None, min_length=1)  # The model behind an ARN or a deployment's name.
    price: Price | None = None
    context_window: PositiveInt | None = None
    body: dict[str, JsonValue] = Field({})  # Set on every call, over the client's own.

    @field_validator("body")
    @classmethod
    def _leave_the_prompt(cls, body: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if taken := sorted(body.keys() & _CLIENTS_FIELDS):
            raise ValueError(f"a target's body cannot set {taken[0]}, which is the client's")
        return body


class Model(Section):
    routing: Routing = "ordered"
    targets: tuple[Target, ...] = Field(min_length=1)


def target_name(written: str, asked: str) -> str:
    return written.replace(AFTER_SLASH, asked.split("/", 1)[-1]).replace(ASKED_NAME, asked)
