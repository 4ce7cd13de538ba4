"""Replays the edits with which a history was first sent, and compresses the tool results that are new."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from xxhash import xxh3_64_hexdigest

from shared import wire
from shared.config.savings import Level
from shared.wire import Json
from workers.pipeline.edits.compress import Shrunk, Source, compress
from workers.pipeline.edits.compress.notes import tokens
from workers.pipeline.edits.compress.source import is_error, is_scripted
from workers.pipeline.history.blocks import TEXT_TYPES, Block, call_id, result_field
from workers.pipeline.history.chain import History
from workers.pipeline.history.request import Part, Request

LEVELS: tuple[Level, ...] = ("off", "safe", "dedupe")

# A ledger entry is UNEDITED, or the JSON {"texts": [...], "needs": [...], "saved": N}. This is a stored format.
Entry = bytes
UNEDITED = b""


@dataclass(frozen=True)
class Policy:
    level: Level
    skip_tools: Collection[str] = ()
    read_tools: Collection[str] = ()


@dataclass
class Known:
    """What the ledger holds for a history's results, by block index."""

    entries: dict[int, Entry] = field(default_factory=dict)  # For this very prefix.
    elsewhere: dict[int, Entry] = field(default_factory=dict)  # For the same call and result, after another prefix.


class Anchored(NamedTuple):
    request: Request
    new: dict[int, Entry]  # To be in the ledger before the request is sent.
    saved: int  # Estimated tokens.
    failures: int  # Results on which the compressor raised.


def results(history: History) -> list[int]:
    """The blocks that the ledger has a say in. A part of a history has none: its rest could be anything."""
    return [] if history.is_partial else history.results


def anchor(history: History, known: Known, policy: Policy, shrink: Callable[..., Shrunk | None] = compress) -> Anchored:
    entries = dict(known.entries)
    new = {}
    failures = 0
    seen = _Seen.resume(history, entries)
    clears = _may_clear(history.request)
    if clears and policy.level == "dedupe":
        policy = replace(policy, level="safe")
    for index in results(history):
        if index in entries:
            continue
        entry = UNEDITED
        if index < history.answered:
            earlier = known.elsewhere.get(index, UNEDITED)
            needs = wire.loads(earlier)["needs"] if earlier else []
            if not needs or (not clears and seen.up_to(index, history, entries).holds(needs)):
                entry = earlier
        elif policy.level != "off":
            try:
                entry = _compressed(seen.up_to(index, history, entries), history.blocks[index], policy, shrink)
            except Exception:  # The one guard around an optional stage.
                failures += 1
        entries[index] = new[index] = entry
    request, saved = _edited(history, entries)
    return Anchored(request, new, saved, failures)


def _may_clear(request: Request) -> bool:
    """Whether the provider may take earlier text out of the prompt, so that no note can rely on it."""
    managed = request.fields["context_management"].raw if "context_management" in request.fields else b""
    return b"clear_tool_uses" in managed or b"compact" in managed or request.get("truncation") == "auto"


class _Seen:
    """The tool inputs and results of a history's first blocks, as the model was sent them."""

    def __init__(self) -> None:
        self.names: dict[Source, str] = {}
        self._calls: dict[str, Source] = {}
        self._entries: dict[int, Entry] = {}
        self._blocks = 0
        self._end = b""

    @classmethod
    def resume(cls, history: History, entries: dict[int, Entry]) -> "_Seen":
        """What the conversation's last call had seen, if that still holds."""
        seen: _Seen = history.memo.get(cls) or cls()
        extends = seen._blocks <= len(history.blocks) and history.end(seen._blocks) == seen._end
        seen = history.memo[cls] = seen if extends and seen._entries.items() <= entries.items() else cls()
        return seen

    def up_to(self, end: int, history: History, entries: Mapping[int, Entry]) -> "_Seen":
        for index, block in enumerate(history.blocks[self._blocks : end], self._blocks):
            if block.kind == "call":
                source, name = block.part.derive(_call_source, block.digest)
                self._calls[block.call_id] = source
                self.names[source] = name
            elif block.kind == "result":
                self._entries[index] = entries[index]
                source, name = self.result(block, entries[index])
                self.names[source] = name
        self._blocks = end
        self._end = history.end(end)
        return self

    def result(self, block: Block, entry: Entry) -> tuple[Source, str]:
        return block.part.derive(_result_source, block.digest, self._calls.get(block.call_id), entry)

    def holds(self, needs: list[str]) -> bool:
        """Notes count back through sources, so these must be there in their order, as they were sent."""
        wanted = set(needs)
        return [name for name in self.names.values() if name in wanted] == needs


def _compressed(seen: _Seen, block: Block, policy: Policy, shrink: Callable[..., Shrunk | None]) -> Entry:
    source, _ = seen.result(block, UNEDITED)
    if source.tool in policy.skip_tools:
        return UNEDITED
    if not (shrunk := shrink(source, list(seen.names), policy.level, policy.read_tools)):
        return UNEDITED
    saved = sum(map(tokens, source.texts)) - sum(map(tokens, shrunk.texts))
    needs = [name for source, name in seen.names.items() if source in shrunk.needs] if shrunk.needs else []
    return wire.dumps({"texts": shrunk.texts, "needs": needs, "saved": round(saved)})


def _call_source(part: Part, digest: bytes) -> tuple[Source, str]:
    call = part.value
    inner = next((call[name] for name in ("function", "custom") if isinstance(call.get(name), dict)), call)
    given = inner.get("input", inner.get("action"))
    if isinstance(arguments := inner.get("arguments"), str):
        try:
            given = wire.loads(arguments)
        except (ValueError, RecursionError):
            given = arguments
    tool = str(inner.get("name") or call.get("type"))
    source = Source("input", call_id(call), tool, given, (), is_scripted=is_scripted(call))
    return source, xxh3_64_hexdigest(digest)


def _result_source(part: Part, digest: bytes, call: Source | None, entry: Entry) -> tuple[Source, str]:
    result = part.value
    source = Source(
        kind="result",
        call_id=call_id(result),
        tool=call.tool if call else "",
        input=call and call.input,
        texts=tuple(wire.loads(entry)["texts"]) if entry else _texts(result),
        original=_texts(result) if entry else (),
        is_error=is_error(result),
        is_scripted=is_scripted(result) or bool(call and call.is_scripted),
    )
    return source, xxh3_64_hexdigest(digest + entry)


def _texts(result: Json) -> tuple[str, ...]:
    content = result.get(result_field(result))
    parts = content if isinstance(content, list) else ()
    return (content,) if isinstance(content, str) else tuple(item["text"] for item in parts if _is_text(item))


def _is_text(item: Any) -> bool:
    return isinstance(item, dict) and item.get("type") in TEXT_TYPES and isinstance(item.get("text"), str)


def _with_texts(result: Json, texts: list[str]) -> Json:
    name = result_field(result)
    left = iter(texts)
    if isinstance(result[name], str):
        return result | {name: texts[0]}
    return result | {name: [item | {"text": next(left)} if _is_text(item) else item for item in result[name]]}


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
    turn = part.value
    saved = 0
    for index, entry in edits:
        edit = wire.loads(entry)
        saved += edit["saved"]
        if index is None:
            turn = _with_texts(turn, edit["texts"])
        else:
            content = list(turn["content"])
            content[index] = _with_texts(content[index], edit["texts"])
            turn = turn | {"content": content}
    return Part(turn), saved
