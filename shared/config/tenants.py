"""The `tenants` table."""

from fnmatch import fnmatchcase
from typing import Annotated, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveInt,
)

from shared.config.section import Section


class Tenant(Section):
    keys: tuple[Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")], ...] = ()
    admin: bool = False
    models: tuple[str, ...] = ("*",)
    requests_per_minute: PositiveInt | None = None
    budget_usd: NonNegativeFloat | None = None
    budget_period: Literal["day", "month"] = "month"

    def allows(self, model: str) -> bool:
        return any(fnmatchcase(model, pattern) for pattern in self.models)
