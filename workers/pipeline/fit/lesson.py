"""What a target's refusals have shown of it, beyond its row."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import msgspec

from shared import wire
from workers.pipeline.target import Target


class Lesson(msgspec.Struct, frozen=True, omit_defaults=True):
    """This is a stored format."""

    facts: dict[str, Any] = {}  # Keys of the provider's row. They hold for the target.
    seals: frozenset[str] = frozenset()  # Reasoning that it did not sign. They hold for the conversation.
    room: int = 0  # For output, by the provider's own count. It holds for one call, as does the next.
    skips_thinking: bool = False  # Another provider began this turn, and thinking cannot start in mid-turn.

    def with_facts(self, **facts: Any) -> "Lesson":
        return msgspec.structs.replace(self, facts=self.facts | facts)

    def news(self, earlier: "Lesson") -> set[str]:
        """What this adds to an earlier one, whatever the figures."""
        facts = {name: value for name, value in self.facts.items() if earlier.facts.get(name) != value}
        members = {member for value in facts.values() if isinstance(value, list) for member in value}
        members |= {"skips_thinking"} if self.skips_thinking else set()
        return facts.keys() | members | (self.seals - earlier.seals)


NO_LESSON = Lesson()


def as_known(target: Target, lesson: Lesson, headers: Mapping[str, str]) -> Target:
    """The target with its row as it holds for this call."""
    facts = lesson.facts
    if target.provider.under_login and _is_login(target, headers):
        facts = facts | target.provider.under_login
    return _with_facts(target, wire.dumps(facts)) if facts else target


def _is_login(target: Target, headers: Mapping[str, str]) -> bool:
    is_token = target.credential.get("authorization", "").startswith("Bearer eyJ")
    return is_token or (target.is_callers and "chatgpt-account-id" in headers)


@lru_cache(256)
def _with_facts(target: Target, encoded: bytes) -> Target:
    facts = wire.loads(encoded)
    provider = target.provider.overridden(facts)
    return replace(target, provider=provider, window=facts.get("context_window", target.window))
