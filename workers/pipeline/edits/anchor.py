"""Replays the edits with which a history was first sent, and compresses the tool results that are new."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from itertools import filterfalse
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from shared import wire
from shared.config.savings import Level
from workers.pipeline.edits.compress import Shrunk, compress
from workers.pipeline.edits.compress.notes import tokens
from workers.pipeline.edits.seen import Seen
from workers.pipeline.edits.texts import with_texts
from workers.pipeline.history.blocks import Block
from workers.pipeline.history.chain import History
from workers.pipeline.history.part import UNREAD
from workers.pipeline.history.request import Part, Request

LEVELS: tuple[Level, ...] = ("off", "safe", "dedupe")
STEP_TOKENS = 100_000  # Of new results. After this many, other calls get a turn.

# A ledger entry is UNEDITED, or the JSON {"texts": [...], "needs": [...], "saved": N}. This is a stored format.
Entry = bytes
UNEDITED = b""


class Policy(Struct, frozen=True):
    level: Level
    skip_tools: Collection[str] = ()
    read_tools: Collection[str] = ()


class Known(Struct):
    """What the ledger holds for a history's results, by block index.

    Where a chain breaks, a result with no entry goes as it did the first time, so that only exceptions are written.
    """

    entries: dict[int, Entry] = {}  # For this very prefix.
    first: Mapping[int, Entry] = {}  # For the same call and result, after another prefix.
    latest: Mapping[int, Entry] = {}  # Likewise, but the last edit.
    sent: int = 0  # This many blocks have been sent before, since the last of them has an entry.

    def covers(self, history: History) -> bool:
        """Whether every answered result has been sent after this very prefix."""
        answered = [index for index in lacking(history, self.entries) if index < history.answered]
        return all(index < self.sent and index in self.first for index in answered)


class Anchored(NamedTuple):
    request: Request | None  # None where results are left for another step, which starts from `entries`.
    entries: dict[int, Entry]
    new: dict[int, Entry]  # To be in the ledger before the request is sent.
    saved: int  # Estimated tokens.
    failures: int  # Results on which the compressor raised.


def results(history: History) -> list[int]:
    """The blocks that the ledger has a say in. A part of a history has none: its rest could be anything."""
    return [] if history.is_partial else history.results


def lacking(history: History, entries: Mapping[int, Entry]) -> list[int]:
    """The results that have no entry."""
    return list(filterfalse(entries.__contains__, results(history)))


def anchor(history: History, known: Known, policy: Policy, shrink: Callable[..., Shrunk | None] = compress) -> Anchored:
    entries = dict(known.entries)
    new: dict[int, Entry] = {}
    failures = 0
    worked = 0
    clears = _may_clear(history.request)
    if clears and policy.level == "dedupe":
        policy = replace(policy, level="safe")
    seen = Seen(history, entries, learns=policy.level == "dedupe")
    for index in lacking(history, entries):
        if worked > STEP_TOKENS:
            seen.keep(index)
            return Anchored(None, entries, new, 0, failures)
        entry = UNEDITED
        usual = None
        if index < max(history.answered, known.sent):
            entry, usual = _replayed(index, known, seen, clears=clears)
        elif policy.level != "off":
            worked += history.blocks[index].tokens
            try:
                entry = _compressed(seen.up_to(index), history.blocks[index], policy, shrink)
            except Exception:  # The one guard around an optional stage.
                failures += 1
        entries[index] = entry
        if entry != usual or index == history.results[-1]:
            new[index] = entry
    if entries and policy.level != "off":
        seen.keep(len(history.blocks))
    request, saved = _edited(history, entries)
    return Anchored(request, entries, new, saved, failures)


def _replayed(index: int, known: Known, seen: Seen, *, clears: bool) -> tuple[Entry, Entry | None]:
    """The entry for an older result, and the one that later calls will take if none is written."""

    def if_sound(entry: Entry, *, may_refer: bool) -> Entry:
        needs = wire.loads(entry)["needs"] if entry else []
        return entry if not needs or (may_refer and seen.up_to(index).holds(needs)) else UNEDITED

    first = known.first.get(index)
    usual = None if first is None else if_sound(first, may_refer=True)
    latest = known.latest.get(index, first or UNEDITED)
    if usual is not None and (index < known.sent or (latest == first and not clears)):
        return usual, usual
    return if_sound(latest, may_refer=not clears), usual


def _may_clear(request: Request) -> bool:
    """Whether the provider may take earlier text out of the prompt, so that no note can rely on it."""
    managed = request.fields["context_management"].raw if "context_management" in request.fields else b""
    return b"clear_tool_uses" in managed or b"compact" in managed or request.get("truncation") == "auto"


def _compressed(seen: Seen, block: Block, policy: Policy, shrink: Callable[..., Shrunk | None]) -> Entry:
    source = seen.unedited(block)
    if source.tool in policy.skip_tools:
        return UNEDITED
    if not (shrunk := shrink(source, seen.earlier, policy.level, policy.read_tools)):
        return UNEDITED
    saved = sum(map(tokens, source.texts)) - sum(map(tokens, shrunk.texts))
    return wire.dumps({"texts": shrunk.texts, "needs": seen.name_needs(set(shrunk.needs)), "saved": round(saved)})


def _edited(history: History, entries: Mapping[int, Entry]) -> tuple[Request, int]:
    by_turn = defaultdict(list)
    for index, entry in entries.items():
        if entry and (turn := history.turn_of(index)) >= 0:
            by_turn[turn].append((history.blocks[index].index, entry))
    turns = list(history.request.turns)
    total = 0
    for turn, edits in by_turn.items():
        turns[turn], saved = turns[turn].derive(_edited_turn, tuple(edits))
        total += saved
    return history.request.with_turns(turns), total


def _edited_turn(part: Part, edits: tuple[tuple[int | None, Entry], ...]) -> tuple[Part, int]:
    turn = dict(part.value)
    if isinstance(turn.get("content"), list):
        turn["content"] = list(turn["content"])
    saved = 0
    for index, entry in edits:
        edit = wire.loads(entry)
        saved += edit["saved"]
        if index is None:
            turn = with_texts(turn, edit["texts"])
        else:
            turn["content"][index] = with_texts(turn["content"][index], edit["texts"])
    return Part(UNREAD, wire.dumps(turn)), saved
