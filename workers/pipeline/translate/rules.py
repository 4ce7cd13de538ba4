"""What decides how a turn is translated, and the two ways in which that can fail."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

from shared import wire
from shared.config.providers import Feature, Provider
from shared.dialects import MESSAGES, Dialect
from shared.dialects.errors import Refusal
from shared.wire import MALFORMED


class Ineligible(Exception):
    """The target cannot express the request. The message names the field."""


@dataclass(frozen=True, eq=False, slots=True)
class Rules:
    """Equal rules are one object, which makes them a cheap argument to `Part.derive`."""

    provider: str
    client: Dialect
    target: Dialect
    lacks: frozenset[Feature]
    takes_attribution: bool
    takes_cache_control: bool
    takes_markers: bool
    takes_system_turns: bool
    defers_tools: bool
    call_ids: re.Pattern[str] | None
    echoed_fields: tuple[str, ...]

    def require(self, feature: Feature) -> None:
        if feature in self.lacks:
            raise Ineligible(f"needs {feature}, which providers.{self.provider}.lacks lists")

    def marker(self, source: wire.Json) -> wire.Json:
        """The client's marker, to merge into what `source` becomes."""
        marker = self.takes_cache_control and source.get("cache_control")
        return {"cache_control": marker} if marker else {}


_rules = cache(Rules)


def rules_for(provider: Provider, client: Dialect, target: Dialect) -> Rules:
    return _rules(
        provider=provider.name,
        client=client,
        target=target,
        lacks=provider.lacks,
        # Anthropic discards whatever is merged with the line, and other dialects' clients do merge it.
        takes_attribution=provider.takes_attribution and client is target,
        takes_cache_control=provider.markers.get(target.name) == "cache_control",
        takes_markers=target.name in provider.markers,
        takes_system_turns=provider.takes_system_turns and target is not MESSAGES,
        defers_tools=provider.defers_tools and target is MESSAGES,
        call_ids=provider.call_ids.get(target.name),
        echoed_fields=provider.echoed_fields,
    )


def located(fault: Exception, field: str) -> Exception:
    """The fault as its reader needs it: with the field that caused it."""
    if isinstance(fault, Ineligible):
        return Ineligible(f"{field} {fault}")
    reason = f"{fault} is missing" if isinstance(fault, KeyError) else "a value has the wrong type"
    return Refusal(400, f"{field} is malformed: {reason}.")


@contextmanager
def reading(field: str) -> Iterator[None]:
    try:
        yield
    except (Ineligible, *MALFORMED) as fault:
        raise located(fault, field) from None


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value


def blocks(content: Any) -> list[wire.Json]:
    if isinstance(content, list):
        return content
    return [] if content is None else [{"type": "text", "text": text(content)}]
