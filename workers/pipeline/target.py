"""A target is a provider, a credential and a model. Each has its own cache and its own prices."""

import hashlib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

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

Tiers = tuple[tuple[int, Rates], ...]  # Rates for prompts above each size, rising. Empty if unknown.


class Room(NamedTuple):
    """What is left of a target's rate limits."""

    requests: float = math.inf
    tokens: float = math.inf

    def calls(self, tokens: int) -> float:
        return min(self.requests, self.tokens / tokens)


@dataclass(frozen=True, eq=False)
class Target:
    id: str  # A digest of all three.
    provider: Provider  # As it holds for this model.
    model: str
    account: str  # A digest of the credential.
    credential: Mapping[str, str] = field(repr=False)  # As headers.
    is_callers: bool  # The credential came with the call.
    tiers: Tiers
    window: int | None
    price_is_estimated: bool = False  # It is that of another model of the family.
    tiers_of: Callable[[str], Tiers] = lambda _: ()  # Of the provider's other models, which a reply may have used.
    body: Mapping[str, Any] = field(default_factory=dict)  # Fields that every call to it carries.
    is_pooled: bool = False

    @property
    def name(self) -> str:
        return f"{self.provider.name}/{self.model}"

    @cached_property
    def lane(self) -> str:
        """Targets that differ only in `body` share an id, and so a conversation's cache. Each fails by itself."""
        return digest_of(self.id, repr(sorted(self.body.items()))) if self.body else self.id

    def rates(self, prompt_tokens: float) -> Rates | None:
        return _rates_for(prompt_tokens, self.tiers)

    def cost(self, tokens: Tokens) -> float | None:
        rates = self.rates(tokens.prompt)
        return rates.cost(tokens) if rates else None

    def cost_as(self, model: str, tokens: Tokens) -> float | None:
        rates = _rates_for(tokens.prompt, self.tiers_of(model))
        return rates.cost(tokens) if rates else None


def _rates_for(prompt_tokens: float, tiers: Tiers) -> Rates | None:
    return next((rates for above, rates in reversed(tiers) if prompt_tokens > above or not above), None)


def digest_of(*parts: str) -> str:
    """Names an account or a target. This is a stored format."""
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:24]
