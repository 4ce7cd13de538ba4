"""What Kedge knows of a provider. Every key here can be set in the config; `presets` holds the rows."""

import re
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    Field,
    JsonValue,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    field_validator,
)
from pydantic_core import PydanticCustomError

from shared.config.section import Section
from shared.dialects import DialectName

MarkerStyle = Literal["cache_control", "prompt_cache_breakpoint"]
Feature = Literal["images", "documents", "output_schema", "server_tools", "forced_tool_choice"]
Role = Literal["developer", "later_system"]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
CloudName = Literal["bedrock", "vertex", "foundry", "azure"]
HostLabel = Annotated[str, Field(pattern=r"^[A-Za-z0-9-]{1,63}$")]
HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9!#$%&'*+.^_`|~-]+$"), AfterValidator(str.lower)]

_SHORTEST_ALIASES = ("t_0123456789", "t_abcdefabcd")


class Provider(Section):
    name: str = ""  # Its name in the config.
    preset: str = "compatible"

    # Where and how to call it.
    base_url: str = Field(pattern=r"^https?://[^\s/]+\S*$")
    dialects: dict[DialectName, str] = Field({"chat": "/chat/completions"}, min_length=1)  # Each one's path.
    auth: HeaderName = "bearer"  # Or the header that takes the bare key.
    api_key: SecretStr | None = None
    api_key_env: str | None = None
    usual_key_env: str | None = None  # Read where the config names no key. It need not be set.
    headers: dict[str, str] = Field({})
    batch: Literal["provider", "fleet"] = "fleet"
    price_source: str | None = None  # Its id in genai-prices.
    cache_read_multiplier: NonNegativeFloat = 1  # Of the input price, where a price leaves the cache out.
    cache_write_multiplier: PositiveFloat | None = None  # 1.25 if it caches only at markers, and else 1.
    long_cache_write_multiplier: PositiveFloat = 2
    context_window: PositiveInt | None = None  # Where genai-prices has none, or a wrong one.

    # If it is a cloud. `clouds` says which keys each one needs.
    cloud: CloudName | None = None
    region: HostLabel | None = None
    project: str | None = Field(None, pattern=r"^[a-z0-9][a-z0-9.:-]*$")  # Google's.
    resource: HostLabel | None = None  # Azure's.
    profile: str | None = None  # AWS's.
    token_scope: str = ""  # That a token is asked for.
    id_affixes: re.Pattern[str] | None = None  # What its model ids add to the vendor's names.
    regional_premium: PositiveFloat = 1  # Of a published price, unless the region or the model's id is `global`.
    api_version: str = ""  # Its name for Anthropic's first API version.
    takes_later_versions: bool = True  # Under Anthropic's own names.

    # Its cache. Taking markers and caching automatically are separate facts, and neither follows from the dialect.
    markers: dict[DialectName, MarkerStyle] = Field({})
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
    takes_top_marker: bool = True  # Or else a top-level `cache_control` moves to its block.
    lacks: frozenset[Feature] = frozenset()  # A request that needs one goes elsewhere; media can become a note.
    under_login: dict[str, Any] = Field({})  # Keys that differ where the credential is a subscription's token.

    # What it asks of a history, part of which another provider may have written.
    # The form of the call ids that it takes. Where one is given, no id may come twice either.
    call_ids: dict[DialectName, re.Pattern[str]] = Field({"messages": re.compile(r"[a-zA-Z0-9_-]+")})
    foreign_signatures: re.Pattern[str] | None = None  # Thinking with such a signature is not its own.
    foreign_fields: frozenset[str] = frozenset()  # Others' fields on a Chat reply or its calls, which it rejects.
    echoed_fields: tuple[str, ...] = ()  # Its own fields on a Chat reply or its calls, which it wants back.
    turn_placeholder: dict[str, JsonValue] = Field({})  # Fields that a Chat turn with tool calls must have, and
    call_placeholder: dict[str, JsonValue] = Field({})  # that its first call must have.

    # How to word a request that is translated for it.
    max_tokens_field: str = "max_tokens"
    default_max_tokens: PositiveInt = 8192  # Messages requires a limit, and Chat does not.
    thinking: Literal["adaptive", "budget"] | None = None  # How Messages asks it to think.
    takes_system_turns: bool = False  # It leaves a system message in mid-history where it stands.
    takes_prefill: bool = True  # A history that ends with the model's turn. Or else a note asks it to go on.
    defers_tools: bool = False  # It takes `defer_loading`, so a tool that a search finds leaves the cache whole.

    # What it would refuse in any request. A field is named by a dotted path, such as `tools.strict`.
    min_output_tokens: PositiveInt = 1
    max_output_tokens: PositiveInt | None = None
    max_unstreamed_tokens: PositiveInt | None = None
    reserves_output: bool = True  # The prompt and the output limit together must fit its window.
    efforts: tuple[Effort, ...] = ()  # The levels that it takes. Another becomes the nearest.
    reasons_by_default: bool = False  # Where the request names no effort.
    thinking_types: dict[str, str] = Field({})  # For each `thinking.type` that it refuses, another, or "" for none.
    refused_fields: frozenset[str] = frozenset()
    refused_with_reasoning: frozenset[str] = frozenset()
    renamed_fields: dict[str, str] = Field({})
    longest_ids: dict[str, PositiveInt] = Field({"prompt_cache_key": 64, "safety_identifier": 128})  # Or a digest goes.
    fields_with_tools: dict[str, JsonValue] = Field({})  # Settings without which it refuses tools on Chat, and
    fields_with_forced_call: dict[str, JsonValue] = Field({})  # a `tool_choice` that forces a call.
    refused_roles: frozenset[Role] = frozenset()
    tool_name_pattern: re.Pattern[str] | None = re.compile(r"[a-zA-Z0-9_-]{1,64}")  # Any other name gets an alias.
    refused_schema_keywords: frozenset[str] = frozenset()  # Anywhere in a tool's schema, and
    refused_at_schema_top: frozenset[str] = frozenset()  # only at its top.
    arrays_need_items: bool = False
    allowed_betas: tuple[str, ...] | None = None  # If it takes only these. A name may hold `*`.
    refused_betas: tuple[str, ...] = ()
    extra_betas: tuple[str, ...] = ()  # It takes these, whatever the two lists say.
    renamed_betas: dict[str, str] = Field({})
    beta_fields: dict[str, tuple[str, ...]] = Field({})  # Fields that it refuses unless it takes their beta.
    unserved: dict[str, tuple[str, ...]] = Field({})  # By field, values with which a request must go elsewhere.

    # Facts that differ by model: a regular expression, and the keys that it overrides. Later matches win.
    by_model: dict[str, dict[str, Any]] = Field({})

    @field_validator("tool_name_pattern")
    @classmethod
    def _takes_an_alias(cls, pattern: re.Pattern[str] | None) -> re.Pattern[str] | None:
        if pattern and not all(map(pattern.fullmatch, _SHORTEST_ALIASES)):
            raise PydanticCustomError("no_alias", "must match an alias as plain as t_0123456789 or t_abcdefabcd")
        return pattern

    def for_model(self, model: str) -> "Provider":
        """This row as it holds for one model."""
        facts = dict(self)
        names = {model, self.vendors_name(model)}
        for pattern, overrides in self.by_model.items():
            if any(re.search(pattern, name) for name in names):
                facts |= overrides
        return Provider.model_validate(facts)

    def vendors_name(self, model: str) -> str:
        return self.id_affixes.sub("", model) if self.id_affixes else model

    def overridden(self, facts: dict[str, Any]) -> "Provider":
        return Provider.model_validate(dict(self) | facts)
