"""Tool call ids. A provider gets its own back as they were, and any that it would reject under a stable alias."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any

from xxhash import xxh3_128_hexdigest

from shared import wire
from shared.dialects import CHAT, MESSAGES, Dialect
from shared.dialects.call_ids import IdPlace
from shared.wire import Json, objects
from workers.pipeline.history.request import Part, Request
from workers.pipeline.translate.rules import Rules

_SUFFIX = re.compile(r"-kedge\d+$")


def used(request: Request) -> set[str]:
    return {call_id for turn in request.turns for call_id, _ in turn.derive(_ids, request.dialect)}


def distinct(call_id: str, taken: set[str]) -> str:
    """An id for a Messages client, which discards a call whose id it has seen. Some servers count from 0 each turn."""
    aliases = (f"{call_id}-kedge{n}" for n in count(len(taken)))
    return next(alias for alias in aliases if alias not in taken) if call_id in taken else call_id


def acceptable(call_id: str, rules: Rules) -> str:
    if rules.client is not CHAT and rules.target not in (rules.client, MESSAGES):
        call_id = _SUFFIX.sub("", call_id)
    return call_id if not rules.call_ids or rules.call_ids.fullmatch(call_id) else _alias(call_id, 0, rules)


def _alias(call_id: str, repeat: int, rules: Rules) -> str:
    digest = xxh3_128_hexdigest(wire.dumps([call_id, repeat]))
    alias = f"call_{digest[:24]}"
    return alias if rules.call_ids and rules.call_ids.fullmatch(alias) else digest[:9]  # Mistral takes only nine.


def _places(turn: Json, dialect: Dialect) -> Iterator[IdPlace]:
    return (place for place in dialect.call_ids(turn) if isinstance(place.holder.get(place.key), str))


def calls_in(turn: Json, dialect: Dialect) -> tuple[str, ...]:
    return tuple(holder[key] for holder, key, is_call in _places(turn, dialect) if is_call)


def renamed(turn: Json, dialect: Dialect, rename: Callable[[str], str]) -> Json:
    """`rename` sees the ids in order. If it changes none, this is `turn` itself."""
    changes = {
        id(holder): {key: new}
        for holder, key, _ in _places(turn, dialect)
        if (new := rename(holder[key])) != holder[key]
    }
    if not changes:
        return turn

    def changed(value: Any) -> Any:
        return value | changes[id(value)] if id(value) in changes else value

    lists = {name: list(map(changed, turn[name])) for name in ("content", "tool_calls") if objects(turn.get(name))}
    return {**changed(turn), **lists}


def _ids(turn: Part, dialect: Dialect) -> list[tuple[str, bool]]:
    places = _places(turn.value, dialect) if isinstance(turn.value, dict) else ()
    return [(holder[key], is_call) for holder, key, is_call in places]


def _with_repeats(turn: Part, rules: Rules, repeats: tuple[int, ...]) -> Part:
    numbers = iter(repeats)
    return Part(renamed(turn.value, rules.client, lambda old: _alias(old, n, rules) if (n := next(numbers)) else old))


def without_duplicates(turns: Sequence[Part | None], rules: Rules) -> list[Part | None]:
    """The first call with an id keeps it. Results answer the calls that share an id in order."""
    latest: dict[str, int] = {}
    waiting: dict[str, list[int]] = {}
    result = list(turns)
    for index, turn in enumerate(turns):
        if not turn:
            continue
        repeats = []
        for call_id, is_call in turn.derive(_ids, rules.client):
            if is_call:
                repeat = latest[call_id] = latest.get(call_id, -1) + 1
                waiting.setdefault(call_id, []).append(repeat)
            else:
                repeat = waiting[call_id].pop(0) if waiting.get(call_id) else latest.get(call_id, 0)
            repeats.append(repeat)
        if any(repeats):
            result[index] = turn.derive(_with_repeats, rules, tuple(repeats))
    return result
