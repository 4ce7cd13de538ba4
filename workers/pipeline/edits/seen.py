"""The tool inputs and results that the model has seen, for notes to refer to."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any, cast

from msgspec import Struct
from xxhash import xxh3_64_hexdigest

from shared import wire
from shared.recent import one_copy
from workers.pipeline.edits.compress import SourceIndex
from workers.pipeline.edits.compress.passages import Span
from workers.pipeline.edits.compress.source import Source, is_error, is_scripted
from workers.pipeline.edits.texts import texts_of
from workers.pipeline.history.blocks import Block
from workers.pipeline.history.chain import History, common_start

LISTED_NEEDS = 12
SIZE_PER_KEPT_SPAN = 4000
# What is asked of every source.
_FACTS = ("kind", "call_id", "tool", "is_scripted", "size", "label", "marks", "noted_marks")


def _reread(name: str) -> Any:
    return property(lambda recalled: getattr(recalled.opened(), name))


class Recalled:
    """Stands for a `Source`. It keeps only a few facts, and reads the text from its block when that is asked for."""

    __slots__ = ("block", "call", "entry", "_spans", *_FACTS)
    kind: str
    tool: str
    is_scripted: bool
    size: int
    label: str

    texts = _reread("texts")
    original = _reread("original")
    parts = _reread("parts")
    keys = _reread("keys")
    original_keys = _reread("original_keys")

    def __init__(self, block: Block, call: "Recalled | None", entry: bytes) -> None:
        self.block = block
        self.call = call  # The last before it with the same id.
        self.entry = entry
        self._spans: Sequence[Span] = ()

    @property
    def input(self) -> Any:
        """A result's is read from its call, which is far shorter."""
        return self.opened().input if self.block.kind == "call" else self.call and self.call.input

    @property
    def spans(self) -> Sequence[Span]:
        """Only a source that a later result has lines of is asked for these. Many would outweigh its text."""
        spans = self._spans or self.opened().spans
        if len(spans) <= self.size // SIZE_PER_KEPT_SPAN:
            self._spans = spans
        return spans

    def learn(self, source: Source) -> None:
        for name in _FACTS:
            setattr(self, name, getattr(source, name))

    def opened(self) -> Source:
        return _call(self.block) if self.block.kind == "call" else _result(self.block, self.call, self.entry)

    @property
    def name(self) -> str:
        """By which a ledger entry says that it needs this text. This is a stored format."""
        return xxh3_64_hexdigest(self.block.digest + self.entry)


class _Unlearned(Recalled):
    """Takes each fact when it is first asked for. A class of its own, since `__getattr__` slows every attribute."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        fact = getattr(self.opened(), name)
        setattr(self, name, fact)
        return fact


class _Kept(Struct, frozen=True):
    blocks: list[Block]
    entries: Mapping[int, bytes]
    earlier: SourceIndex
    calls: dict[str, Recalled]


_NOTHING_KEPT = _Kept([], {}, SourceIndex(), {})


class Seen:
    """A history's first calls and results, as the model was sent them."""

    def __init__(self, history: History, entries: Mapping[int, bytes], *, learns: bool) -> None:
        """One that `learns` takes a source's facts at once, while its text is still parsed."""
        self._history = history
        self._entries = entries
        self._learns = learns
        self._names: list[str] = []
        self._newest: dict[Block, Source] = {}  # The last result that was opened for the compressor.
        last: _Kept = history.memo.get(Seen, _NOTHING_KEPT)
        self._learned = cast(list[Recalled], last.earlier.sources)
        # A client that moves its markers changes the last few blocks on every call.
        self._blocks = common_start(last.blocks, history.blocks) if last.entries.items() <= entries.items() else 0
        kept = len(self._learned) - sum([block.kind != "content" for block in last.blocks[self._blocks :]])
        self.earlier = last.earlier.first(kept)
        self._sources = cast(list[Recalled], self.earlier.sources)
        self._calls = _calls_before(self._learned[kept:], last.calls)

    def up_to(self, end: int) -> "Seen":
        """Take in more blocks, with the facts that the conversation's last call had learned of them."""
        learned = iter(self._learned[len(self._sources) :])
        for index, block in enumerate(self._history.blocks[self._blocks : end], self._blocks):
            if block.kind == "content":
                continue
            call = self._calls.get(block.call_id)
            entry = self._entries.get(index, b"")
            source = next(learned, None)
            if source is None or source.block is not block or source.call is not call or source.entry != entry:
                source = self._recall(block, call, entry)
            if block.kind == "call":
                self._calls[block.call_id] = source
            self._sources.append(source)
        self._blocks = end
        return self

    def keep(self, end: int) -> None:
        """For the next step or call. Every result before `end` must have its entry."""
        self.up_to(end)
        self._history.memo[Seen] = _Kept(self._history.blocks[:end], self._entries, self.earlier, self._calls)

    def unedited(self, result: Block) -> Source:
        source = _result(result, self._calls.get(result.call_id), b"")
        self._newest = {result: source}
        return source

    def name_needs(self, needed: Collection[Source]) -> list[str]:
        """The sources' names, in order. An agent that polls needs ever more, so many are named by their runs."""
        wanted = cast(Collection[Recalled], needed)
        sources = [source for source in self._sources if source in wanted] if wanted else []
        if len(sources) <= LISTED_NEEDS:
            return [source.name for source in sources]
        firsts = {_likeness(source): source for source in reversed(sources)}
        return [self._run_from(first) for first in firsts.values()]

    def holds(self, needs: list[str]) -> bool:
        """Notes count back through sources, so these must be there in their order, as they were sent."""
        self._names += [source.name for source in self._sources[len(self._names) :]]
        firsts = [need.partition(":")[0] for need in needs if ":" in need]
        if not firsts:
            wanted = set(needs)
            return [name for name in self._names if name in wanted] == needs
        found = [self._sources[self._names.index(name)] for name in firsts if name in self._names]
        return list(map(self._run_from, found)) == needs

    def _recall(self, block: Block, call: Recalled | None, entry: bytes) -> Recalled:
        if self._learns:
            with contextlib.suppress(*wire.MALFORMED):  # It will raise again for the compressor, which is guarded.
                recalled = Recalled(block, call, entry)
                opened = None if entry else self._newest.get(block)
                recalled.learn(opened or recalled.opened())
                return recalled
        return _Unlearned(block, call, entry)

    def _run_from(self, first: Recalled) -> str:
        """A name for a source together with all later ones that a reader could take for it."""
        likeness = _likeness(first)
        later = self._sources[self._sources.index(first) :]
        names = "".join([source.name for source in later if _likeness(source) == likeness])
        return f"{first.name}:{xxh3_64_hexdigest(names.encode())}"


def _calls_before(undone: list[Recalled], calls: dict[str, Recalled]) -> dict[str, Recalled]:
    """By id, as they were before these last sources."""
    calls = dict(calls)
    for source in reversed(undone):
        if source.call:
            calls[source.block.call_id] = source.call
        else:
            calls.pop(source.block.call_id, None)
    return calls


def _likeness(source: Recalled) -> tuple[str, str, str]:
    return source.kind, source.tool, source.label


def _call(block: Block) -> Source:
    call = block.part.value
    inner = next((call[name] for name in ("function", "custom") if isinstance(call.get(name), dict)), call)
    given = inner.get("input", inner.get("action"))
    if isinstance(arguments := inner.get("arguments"), str):
        try:
            given = wire.loads(arguments)
        except (ValueError, RecursionError):
            given = arguments
    tool = one_copy(str(inner.get("name") or call.get("type")))
    return Source("input", block.call_id, tool, given, (), is_scripted=is_scripted(call))


def _result(block: Block, call: Recalled | None, entry: bytes) -> Source:
    result = block.part.value
    return Source(
        kind="result",
        call_id=block.call_id,
        tool=call.tool if call else "",
        input=call and call.input,
        texts=tuple(wire.loads(entry)["texts"]) if entry else texts_of(result),
        original=texts_of(result) if entry else (),
        is_error=is_error(result),
        is_scripted=is_scripted(result) or bool(call and call.is_scripted),
    )
