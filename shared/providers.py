"""What Kedge knows of a provider. Every key here can be set in the config; `presets` holds the rows."""

import os
import re
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, SecretStr

from shared.dialects import Dialect

MarkerStyle = Literal["cache_control", "prompt_cache_breakpoint"]


class Section(BaseModel):
    """A table of the config: an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True)


class Provider(Section):
    name: str = ""  # Its name in the config.
    preset: str = "compatible"

    # Where and how to call it.
    base_url: str = Field(pattern=r"^https?://[^\s/]+\S*$")
    dialects: dict[Dialect, str] = Field({"chat": "/chat/completions"}, min_length=1)  # Each one's path.
    auth: Literal["bearer", "x-api-key"] = "bearer"
    api_key: SecretStr | None = None
    api_key_env: str | None = None
    headers: dict[str, str] = {}
    batch: Literal["provider", "fleet"] = "fleet"
    price_source: str | None = None  # Its id in genai-prices.
    context_window: PositiveInt | None = None  # Where genai-prices has none, or a wrong one.

    # Its cache. Taking markers and caching automatically are separate facts, and neither follows from the dialect.
    markers: dict[Dialect, MarkerStyle] = {}
    automatic_cache: bool = False
    min_prefix_tokens: int = Field(1024, ge=0)
    cache_ttl_seconds: PositiveFloat = 300
    long_cache_ttl_seconds: PositiveFloat | None = None
    affinity_header: str | None = None  # Where the cache is sharded: the header, or else
    affinity_field: str | None = None  # the body field, that keeps a conversation on one shard.
    cache_read_fields: tuple[str, ...] = ()  # Dotted paths in a reply, tried after the dialect's own.
    cache_write_fields: tuple[str, ...] = ()

    # Quirks.
    takes_attribution: bool = False  # It removes Claude Code's attribution line before caching.
    binds_thinking: bool = False  # A thinking block is valid only after the text that it first followed.
    keeps_tools_when_off: bool = True  # `tool_choice: none` leaves the tools in the prompt.
    tool_choice_breaks_cache: bool = False  # Changing `tool_choice` loses the messages' cache.
    prewarms: bool = False  # It takes a request for no output.

    # Facts that differ by model: a regular expression, and the keys that it overrides. Later matches win.
    by_model: dict[str, dict[str, Any]] = {}

    def for_model(self, model: str) -> "Provider":
        """This row as it holds for one model."""
        facts = dict(self)
        for pattern, overrides in self.by_model.items():
            if re.search(pattern, model):
                facts |= overrides
        return Provider.model_validate(facts)

    def key(self) -> str | None:
        if self.api_key:
            return self.api_key.get_secret_value()
        return os.environ.get(self.api_key_env or "", "").strip() or None
