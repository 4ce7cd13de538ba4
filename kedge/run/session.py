"""One run of an agent: the gateway that it calls, and what that gateway will do for it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from shared.config.patterns import best_match
from shared.config.tenants import allows

RUN_TAG = "run"


@dataclass(frozen=True)
class Session:
    url: str
    key: str  # The Kedge key, or "".
    tags: Mapping[str, str]
    caller: Mapping[str, Any]  # The gateway's answer to /v1/whoami.

    @property
    def tags_header(self) -> str:
        return ",".join(f"{name}={quote(value, safe='')}" for name, value in self.tags.items())

    @property
    def headers(self) -> dict[str, str]:
        return {"x-kedge-tags": self.tags_header} | ({"x-kedge-key": self.key} if self.key else {})

    @property
    def models(self) -> list[str]:
        """The names and patterns that the gateway's config lists for this caller."""
        return list(self.caller.get("models", ()))

    def has_key_for(self, vendor: str) -> bool:
        return vendor in self.caller.get("keyed_vendors", ())

    def lists(self, model: str) -> bool:
        return bool(best_match(dict.fromkeys(self.models, True), model))

    def allows(self, model: str) -> bool:
        of_key = self.caller["key"]["models"] if self.caller["key"] else ["*"]
        return allows(self.caller.get("tenant_models", ["*"]), model) and allows(of_key, model)
