"""A target is a provider, a credential and a model. Each has its own cache and its own prices."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from shared.config.providers import Provider
from shared.usage.record import Tokens


class Rates(NamedTuple):
    """Dollars for one token."""

    input: float
    read: float
    write: float
    write_long: float
    output: float

    def cost(self, tokens: Tokens) -> float:
        short = tokens.cache_write - tokens.cache_write_long
        writes = short * self.write + tokens.cache_write_long * self.write_long
        return tokens.input * self.input + tokens.cache_read * self.read + writes + tokens.output * self.output


USUAL_RATIOS = Rates(input=1, read=0.1, write=1.25, write_long=2, output=5)
"""What cache decisions go by where the price is unknown. Never used for a bill."""


@dataclass(frozen=True, eq=False)
class Target:
    id: str  # A digest of all three.
    provider: Provider  # As it holds for this model.
    model: str
    account: str  # A digest of the credential.
    credential: Mapping[str, str] = field(repr=False)  # As headers.
    is_callers: bool  # The credential came with the call.
    tiers: tuple[tuple[int, Rates], ...]  # Rates for prompts above each size, rising. Empty if unknown.
    window: int | None
    price_is_estimated: bool = False  # It is that of another model of the family.

    @property
    def name(self) -> str:
        return f"{self.provider.name}/{self.model}"

    def rates(self, prompt_tokens: float) -> Rates | None:
        return next((rates for above, rates in reversed(self.tiers) if prompt_tokens > above or not above), None)

    def cost(self, tokens: Tokens) -> float | None:
        rates = self.rates(tokens.prompt)
        return rates.cost(tokens) if rates else None


def digest_of(*parts: str) -> str:
    """Names an account or a target. This is a stored format."""
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:24]
