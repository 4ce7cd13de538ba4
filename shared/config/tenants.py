"""The `tenants` table, and the `keys` list."""

from collections.abc import Collection
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveInt

from shared.config.section import Section
from shared.config.tags import Tags

NAME_PATTERN = r"^[A-Za-z0-9_.-]{1,64}$"  # With no colon, so that no tenant's Redis keys begin like another's.

BudgetPeriod = Literal["day", "month"]
KeyHash = Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")]
Moment = Annotated[datetime, AfterValidator(lambda moment: moment.replace(tzinfo=moment.tzinfo or UTC))]
ModelPattern = Annotated[str, Field(min_length=1, max_length=256)]


def allows(patterns: Collection[str], model: str) -> bool:
    """A name such as `claude-opus-5-6[1m]` allows itself, though as a shell pattern it would not."""
    return "*" in patterns or any(model == pattern or fnmatchcase(model, pattern) for pattern in patterns)


class Tenant(Section):
    keys: tuple[KeyHash, ...] = ()
    admin: bool = False
    models: tuple[str, ...] = ("*",)
    requests_per_minute: PositiveInt | None = None
    budget_usd: NonNegativeFloat | None = None
    budget_period: BudgetPeriod = "month"

    def allows(self, model: str) -> bool:
        return allows(self.models, model)


class KeyTerms(Section):
    """What the maker of a client key chooses. Its limits hold beside its tenant's."""

    tenant: str = Field(pattern=NAME_PATTERN)
    name: str = Field(default="", max_length=128)
    admin: bool = False
    tags: Tags = Field(default_factory=dict)
    models: tuple[ModelPattern, ...] = Field(default=("*",), min_length=1, max_length=100)
    budget_usd: float | None = Field(default=None, ge=0, le=1e9, strict=True)
    budget_period: BudgetPeriod = "month"
    expires_at: Moment | None = None

    @property
    def ends_at(self) -> datetime | None:
        return self.expires_at

    @property
    def has_ended(self) -> bool:
        return self.ends_at is not None and self.ends_at <= datetime.now(UTC)


class ClientKey(KeyTerms):
    hash: KeyHash

    @cached_property
    def id(self) -> str:
        return "key_" + self.hash.removeprefix("sha256:")[:12]
