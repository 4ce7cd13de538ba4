"""Sends a conversation's system prompt as it first was, and says at the end of the newest message what has changed."""

from collections import Counter
from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher
from itertools import takewhile
from typing import Any, NamedTuple

import xxhash

from shared import wire
from shared.dialects import Dialect
from workers.pipeline.history.blocks import TEXT_TYPES, as_list
from workers.pipeline.history.chain import History
from workers.pipeline.history.request import Part, Request

# Beyond any of these, it is a new prompt.
MOST_LINES = 20  # Old and new together.
MOST_CHARACTERS = 4000  # Of a note.
MOST_SHARE = 0.5  # Of the prompt's characters.
MOST_COMPARED_LINES = 2000  # From the first change to the last.

NOTE = "<system-update>\nThis replaces lines of the system prompt, and any earlier update.\n{}\n</system-update>"
UNDONE = "<system-update>\nEarlier updates no longer apply. The system prompt holds as first given.\n</system-update>"


class Mend(NamedTuple):
    """How one call was sent. This is a stored format."""

    system: str  # The digest of the system prompt that went out. Empty where calls with the same messages disagree.
    note: str = ""  # What was added after its last turn.


DISPUTED = Mend("")


class Mended(NamedTuple):
    request: Request
    entry: Mend | None  # To be stored for the last turn before the request is sent.
    system: bytes = b""  # To be stored with it, where this call begins a new prompt.


def places(history: History) -> dict[int, str]:
    """For each turn that ended a call, a digest of the messages up to there. Empty if the call cannot be mended."""
    turns = history.turns
    is_text = all(block.part.derive(_text) is not None for block in history.blocks[: history.head])
    has_end = bool(history.request.turns) and turns[-1].role in ("user", "tool")
    if history.is_partial or not (history.head and is_text and has_end):
        return {}
    found = {}
    running = xxhash.xxh3_128(history.request.dialect.name.encode())
    for at in range(max(0, history.turn_of(history.head)), len(turns)):
        for block in turns[at].blocks:
            running.update(block.digest)
        if turns[at].role in ("user", "tool") and (at + 1 == len(turns) or turns[at + 1].role == "assistant"):
            found[at] = running.hexdigest()
    return found


def mend(history: History, known: Mapping[int, Mend], first: bytes) -> Mended:
    """`known` is by turn. `first` is the system prompt of the latest of those before the last turn, if it is held."""
    last = len(history.turns) - 1
    stored = known.get(last)
    earlier = [(at, known[at]) for at in sorted(known, reverse=True) if at != last]
    current = [block.part.derive(_text) or "" for block in history.blocks[: history.head]]
    texts = wire.loads(first) if first else []
    note = _note(texts, current) if len(texts) == len(current) else None
    if note is None:
        system = wire.dumps(current)
        return Mended(history.request, _beside(stored, Mend(xxhash.xxh3_128_hexdigest(system))), system)

    name = earlier[0][1].system
    notes = {at: entry.note for at, entry in takewhile(lambda pair: pair[1].system == name, earlier) if entry.note}
    said = next(iter(notes.values()), UNDONE)
    if note != said:
        notes[last] = note
    entry = _beside(stored, Mend(name, notes.get(last, ""))) if stored or last in notes else None
    request = history.request if texts == current else _with_system(history, current, texts)
    return Mended(_with_notes(request, notes), entry)


def _beside(stored: Mend | None, entry: Mend) -> Mend:
    """Two people may open with the same words. Neither may then be sent the other's system prompt."""
    return DISPUTED if stored and stored.system != entry.system else entry


def _text(block: Part) -> str | None:
    text = block.value.get("text")
    return text if block.value.get("type") in TEXT_TYPES and isinstance(text, str) else None


def _note(first: list[str], current: list[str]) -> str | None:
    """All that differs from the first prompt, so that the newest note is true by itself. None if that is too much."""
    if first == current:
        return UNDONE
    before = "\n".join(first).split("\n")
    now = "\n".join(current).split("\n")
    gone = Counter(before) - Counter(now)
    come = Counter(now) - Counter(before)
    if gone.total() + come.total() > MOST_LINES:  # Quicker than finding where they are.
        return None
    changes = _changes(before, now)
    lines = [line for old, new in changes for line in (*old, *new)]
    if len(lines) > MOST_LINES or sum(map(len, lines)) > MOST_SHARE * sum(map(len, first + current)):
        return None
    note = NOTE.format("\n".join(line for old, new in changes for line in _described(old, new)))
    return note if len(note) <= MOST_CHARACTERS else None


def _changes(before: list[str], now: list[str]) -> list[tuple[list[str], list[str]]]:
    start = _same_start(before, now)
    end = _same_start(before[start:][::-1], now[start:][::-1])
    old = before[start : len(before) - end]
    new = now[start : len(now) - end]
    if len(old) > MOST_COMPARED_LINES:
        return [(old, new)]
    steps = SequenceMatcher(None, old, new).get_opcodes()
    return [(old[start:end], new[low:high]) for kind, start, end, low, high in steps if kind != "equal"]


def _same_start(these: list[str], those: list[str]) -> int:
    pairs = enumerate(zip(these, those, strict=False))
    return next((at for at, (this, that) in pairs if this != that), min(len(these), len(those)))


def _described(old: list[str], new: list[str]) -> Iterator[str]:
    if old:
        yield "Was:" if new else "Removed:"
        yield from old
    if new:
        yield "Now:" if old else "Added:"
        yield from new


def _with_system(history: History, current: list[str], texts: list[str]) -> Request:
    """Only the text goes back. The client's markers and attribution line stay as they are now."""
    request = history.request
    turns = list(request.turns)
    for at, (now, first) in enumerate(zip(current, texts, strict=True)):
        if now == first:
            continue
        index = history.blocks[at].index or 0
        if (turn := history.turn_of(at)) < 0:
            system = _replaced(request.get(history.system_field), index, now, first)
            request = request.setting(**{history.system_field: system})
        else:
            message = turns[turn].value
            turns[turn] = Part(message | {"content": _replaced(message["content"], index, now, first)})
    return request.with_turns(turns)


def _replaced(content: Any, index: int, now: str, first: str) -> Any:
    if isinstance(content, str):
        return content.removesuffix(now) + first
    block = content[index] | {"text": content[index]["text"].removesuffix(now) + first}
    return [*content[:index], block, *content[index + 1 :]]


def _with_notes(request: Request, notes: Mapping[int, str]) -> Request:
    """Inside a tool's result, a model would rightly distrust a note, so there it follows as a turn of its own."""
    if not notes:
        return request
    turns = list(request.turns)
    for at in sorted(notes, reverse=True):
        if turns[at].derive(_is_users):
            turns[at] = turns[at].derive(_with_note, request.dialect, notes[at])
        else:
            turns.insert(at + 1, turns[at].derive(_next_turn, request.dialect, notes[at]))
    return request.with_turns(turns)


def _is_users(turn: Part) -> bool:
    return bool(turn.value.get("role") == "user")


def _with_note(turn: Part, dialect: Dialect, note: str) -> Part:
    content = as_list(turn.value.get("content"), dialect.text_type)
    return Part(turn.value | {"content": [*content, *as_list(note, dialect.text_type)]})


def _next_turn(_: Part, dialect: Dialect, note: str) -> Part:
    return Part({"role": "user", "content": as_list(note, dialect.text_type)})
