"""A history's turns: their roles, their media, and what another provider left in them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from shared import wire
from shared.config.providers import Feature, Provider
from shared.dialects import CHAT, MESSAGES, Dialect
from shared.wire import Json, objects
from workers.pipeline.fit import fields, media, seals, tools
from workers.pipeline.fit.tools import ToolRules
from workers.pipeline.history.blocks import SYSTEM_ROLES, as_list
from workers.pipeline.history.request import Part, Request
from workers.pipeline.history.runs import by_runs


@dataclass(frozen=True, eq=False, slots=True)
class _Rules:
    """Equal rules are one object, which makes them a cheap argument to `Part.derive`."""

    dialect: Dialect
    lacks: frozenset[Feature]
    refused_roles: frozenset[str]
    foreign_signatures: re.Pattern[str] | None
    foreign_fields: frozenset[str]
    placeholders: bytes  # JSON: those of a turn and of a call.
    tools: ToolRules


_rules = lru_cache(256)(_Rules)


class _Change(NamedTuple):
    turn: Part | None  # None if nothing is left of it.
    aliases: dict[str, str]
    dropped: list[str]


def fit(request: Request, provider: Provider, aliases: dict[str, str], dropped: list[str]) -> Request:
    rules = _rules_for(request.dialect, provider)
    given = request.turns
    has_prompt = request.dialect is CHAT or request.dialect.has_items
    opening = next((n for n, turn in enumerate(given) if not (has_prompt and turn.derive(_is_system))), len(given))
    changes = [(n, change) for n in range(opening) if (change := given[n].derive(_turn, rules, True))]
    changes += chain.from_iterable(by_runs(given, opening, _run, rules, instead_of=_turn))
    if not changes:
        return request
    fitted: list[Part | None] = list(given)
    for index, change in changes:
        fitted[index] = change.turn
        aliases |= change.aliases
        dropped += change.dropped
    return request.with_turns(filter(None, fitted))


def _rules_for(dialect: Dialect, provider: Provider) -> _Rules:
    placeholders = (provider.turn_placeholder, provider.call_placeholder)
    return _rules(
        dialect,
        provider.lacks,
        provider.refused_roles,
        provider.foreign_signatures,
        provider.foreign_fields,
        wire.dumps(placeholders) if any(placeholders) else b"",
        ToolRules.of(provider),
    )


def _is_system(turn: Part) -> bool:
    return turn.value.get("role") in SYSTEM_ROLES


def _run(run: Sequence[Part], start: int, rules: _Rules) -> list[tuple[int, _Change]]:
    turns = enumerate(run, start)
    return [(index, change) for index, turn in turns if (change := turn.derive(_turn, rules, False))]


def _turn(turn: Part, rules: _Rules, is_opening: bool) -> _Change | None:
    given = turn.value
    aliases: dict[str, str] = {}
    dropped: list[str] = []
    message = _with_own_reasoning(given, rules)
    message = message and _with_role(message, rules, is_opening)
    if not message:
        return _Change(None, aliases, dropped)
    message = media.with_notes(message, rules.dialect, rules.lacks, dropped)
    message = tools.fitted(message, rules.tools, aliases)
    if rules.dialect is MESSAGES and objects(message.get("content")):
        message = message | {"content": list(map(_with_marker_outside, message["content"]))}
    if rules.dialect is CHAT and message.get("role") == "assistant":
        message = _with_placeholders(_without_foreign_fields(message, rules), rules)
    return None if message == given else _Change(Part(message), aliases, dropped)


def _with_role(message: Json, rules: _Rules, is_opening: bool) -> Json | None:
    if message.get("role") == "developer" and "developer" in rules.refused_roles and rules.dialect is CHAT:
        message = message | {"role": "system"}
    if message.get("role") != "system" or "later_system" not in rules.refused_roles or is_opening:
        return message
    content = [reminder(part) for part in as_list(message.get("content"), rules.dialect.text_type)]
    return {"role": "user", "content": content} if content else None


def reminder(part: Json) -> Json:
    """System text in a user's turn. Many servers refuse a later system message, or move it up and lose the cache."""
    return part | {"text": f"<system-reminder>\n{part['text']}\n</system-reminder>"} if "text" in part else part


def _with_marker_outside(block: Json) -> Json:
    """A tool's result takes a marker on itself, and none on its parts."""
    parts = objects(block.get("content")) if block.get("type") == "tool_result" else []
    if not (markers := [part["cache_control"] for part in parts if part.get("cache_control")]):
        return block
    marker = block.get("cache_control") or markers[-1]
    return block | {"content": fields.without(block["content"], "cache_control"), "cache_control": marker}


def _with_own_reasoning(message: Json, rules: _Rules) -> Json | None:
    def is_foreign(block: Any) -> bool:
        if (signature := seals.signature(block)) is None:
            return False
        known = rules.foreign_signatures
        return signature.startswith(seals.SIGNED) or bool(known and known.fullmatch(signature))

    if is_foreign(message):
        return None
    if not any(map(is_foreign, objects(message.get("content")))):
        return message
    content = [block for block in message["content"] if not is_foreign(block)]
    return message | {"content": content} if content else None


def _without_foreign_fields(message: Json, rules: _Rules) -> Json:
    def cleaned(holder: Json) -> Json:
        return {key: value for key, value in holder.items() if key not in rules.foreign_fields}

    calls = objects(message.get("tool_calls"))
    if rules.foreign_fields.isdisjoint(chain(message, *calls)):
        return message
    return cleaned(message) | ({"tool_calls": list(map(cleaned, calls))} if calls else {})


def _with_placeholders(message: Json, rules: _Rules) -> Json:
    """Some providers refuse calls that come without reasoning, as another provider's do."""
    calls = objects(message.get("tool_calls"))
    if not (calls and rules.placeholders):
        return message
    for_turn, for_call = wire.loads(rules.placeholders)
    missing = {key: value for key, value in for_turn.items() if message.get(key) is None}
    if unsigned := {key: value for key, value in for_call.items() if calls[0].get(key) is None}:
        missing["tool_calls"] = [calls[0] | unsigned, *calls[1:]]
    return message | missing
