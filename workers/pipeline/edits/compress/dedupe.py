"""Replace lines that the model has already seen with a note of where."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import accumulate
from typing import NamedTuple

from .notes import TABLE, excerpt, pays
from .passages import Passage, Places, add_places, find_places, line_key, line_keys, marks, passages
from .source import Source

MAX_HISTORY = 2_000_000  # In Source.size, newest first: a worker that is new to a conversation indexes it at once.
MAX_SOURCES = 16
MIN_SHARED = 50  # Characters in the keys that a source shares. For fewer, a note almost never pays.
MAX_PLACES = 4  # Of one line in one source.
MIN_SAVING = 10  # Tokens. Less is not worth sending the reader elsewhere.
COUNTABLE = 6  # Lines. A note quotes the end of a longer run too.


class Match(NamedTuple):
    length: int
    source: Source | None  # None for the text that is being written.
    passage: Passage
    start: int
    lead: str  # What each new line has in front: a diff's sign, or more indentation.


def dedupe(
    texts: Sequence[str], call_id: str, earlier: Sequence[Source], within: bool
) -> tuple[tuple[str, ...], tuple[Source, ...]]:
    """The texts with notes, and the sources that those need. With `within`, a text's own lines count as seen."""
    own, earlier = _up_to_call(call_id, earlier)
    keys = line_keys(texts)
    related = {source: find_places(source.parts, keys) for source in _related(keys, earlier)}
    if not related and not within:
        return tuple(texts), ()
    trail = cache(partial(_trail, own=own, earlier=earlier))
    writers = [Writer(text.split("\n"), related, lambda source: _name(trail(source), own), within) for text in texts]
    shrunk = tuple(writer.write() for writer in writers)
    needs = (need for source in related if any(source in w.needs for w in writers) for need in trail(source))
    return shrunk, tuple(dict.fromkeys(needs))


class Writer:
    """Writes one text, taking at each line the longest run that was seen before."""

    def __init__(
        self, lines: list[str], sources: dict[Source, Places], name: Callable[[Source], str], within: bool
    ) -> None:
        self.lines = lines
        self.name = name
        self.within = within
        # Rows are hard to read away from their header, so a text with a table is replaced whole or not at all.
        self.fewest = len(lines) if any(map(TABLE.search, lines)) else 1
        self.out: list[str] = []
        self.needs: set[Source | None] = set()
        self.own: Places = {}
        self.indexes = [(None, self.own), *sources.items()]
        self.previous: tuple[Source | None, str] | None = None

    def write(self) -> str:
        done = 0
        for new in passages(self.lines):
            self._write_passage(new, self.lines[done : done + len(new.bodies)])
            done += len(new.bodies)
        return "\n".join(self.out)

    def _write_passage(self, new: Passage, lines: list[str]) -> None:
        i = 0
        kept = None
        while i < len(lines):
            match = max(self._matches(new.bodies, i), key=self._rank, default=None)
            end = i + (match.length if match else 1)
            if match and self._refer(match, new, i, lines[i:end]):
                kept = None
            else:
                kept = kept or Passage(new.first + i if new.numbered else len(self.out) + 1, new.numbered, [])
                self.out += lines[i:end]
                if self.within:
                    kept.bodies += new.bodies[i:end]
                    add_places(self.own, kept, len(kept.bodies) - (end - i))
            i = end

    def _rank(self, match: Match) -> tuple[int, bool, bool]:
        """The longest first, then the one with the shortest note."""
        return match.length, (match.source, match.passage.part) == self.previous, match.passage.numbered

    def _matches(self, new: list[str], i: int) -> Iterator[Match]:
        key = line_key(new[i])
        for source, places in self.indexes:
            for passage, start in places.get(key, ())[:MAX_PLACES]:
                old = passage.bodies
                lead = new[i].removesuffix(old[start])
                if lead.strip(" \t+-"):
                    continue
                n = 0
                most = min(len(new) - i, len(old) - start)
                while n < most and new[i + n] == lead + old[start + n]:
                    n += 1
                if n:
                    yield Match(n, source, passage, start, lead)

    def _refer(self, match: Match, new: Passage, i: int, lines: list[str]) -> bool:
        """Write a note in place of the lines, if that pays."""
        text = "\n".join(lines)
        if len(lines) < self.fewest or len(text) < 5 * MIN_SAVING:
            return False
        gutter = lines[0].removesuffix(new.bodies[i])
        if gutter and len(lines) > 1:
            gutter = f"{gutter[:-1]}-{new.first + i + len(lines) - 1}{gutter[-1]}"
        place = match.source, match.passage.part
        if match.source is None:
            where = "above"
        else:
            where = "there" if place == self.previous else f"of {match.passage.part}{self.name(match.source)}"
        note = f"{gutter}{match.lead}[same as {_describe(match, where)}]"
        if not pays(note, text, MIN_SAVING):
            return False
        self.out.append(note)
        self.needs.add(match.source)
        self.previous = place
        return True


def _up_to_call(call_id: str, earlier: Sequence[Source]) -> tuple[Source | None, Sequence[Source]]:
    """This result's call, and the history without the parallel calls after it, which are not "previous"."""
    for i in reversed(range(len(earlier))):
        if earlier[i].kind == "input" and earlier[i].call_id == call_id:
            return earlier[i], [*earlier[: i + 1], *(s for s in earlier[i + 1 :] if s.kind == "result")]
    return None, earlier


def _related(keys: set[str], earlier: Sequence[Source]) -> list[Source]:
    """The sources that seem to have the most of these lines, of equals the newest, if each adds one."""
    lengths = dict(sorted(zip(marks(keys), map(len, keys), strict=True)))
    shared = _holders(lengths, _searchable(earlier)) if keys else {}
    lacking = set(lengths)
    chosen = []
    for source in sorted(shared, key=lambda source: -len(shared[source])):
        if not lacking.isdisjoint(shared[source]) and sum(map(lengths.__getitem__, shared[source])) >= MIN_SHARED:
            lacking -= shared[source]
            chosen.append(source)
    return chosen[:MAX_SOURCES]


def _searchable(earlier: Sequence[Source]) -> list[Source]:
    """Newest first."""
    budget = MAX_HISTORY
    sources = []
    for source in reversed(earlier):
        if source.tool and source.size <= budget:
            budget -= source.size
            sources.append(source)
    return sources


def _holders(wanted: Iterable[str], sources: list[Source]) -> dict[Source, set[str]]:
    """Which of these marks each source has, in the sources' order."""
    each = [source.marks for source in sources]
    ends = list(accumulate(map(len, each)))
    joined = "".join(each)
    found = defaultdict(set)
    for mark in wanted:
        at = -1
        while (at := joined.find(mark, at + 1)) >= 0:
            found[bisect(ends, at)].add(mark)
    return {sources[number]: found[number] for number in sorted(found)}


def _trail(source: Source, own: Source | None, earlier: Sequence[Source]) -> list[Source]:
    """A source and the later ones of the same name, which a reader counts back through to reach it."""
    later = (s for s in earlier[earlier.index(source) + 1 :] if s.kind == source.kind and s is not own)
    return [source, *(s for s in later if s.tool == source.tool and s.label == source.label)]


def _name(trail: list[Source], own: Source | None) -> str:
    source = trail[0]
    n = len(trail)
    if source is own:
        return "this call"
    if source.kind == "input":
        what = f"{source.label} call"
    elif own and (source.tool, source.label) == (own.tool, own.label):
        what = "such result"
    else:
        what = source.label
    ending = "th" if n % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(n % 10, "th")
    return f"{f'{n}{ending} ' if n > 1 else ''}previous {what}"


def _describe(match: Match, where: str) -> str:
    length, _, passage, start, _ = match
    if passage.whole and length == len(passage.bodies):
        return f"all {where}"
    first = passage.first + start
    span = f"line {first}" if length == 1 else f"lines {first}-{first + length - 1}"
    if passage.numbered:
        return f"{span} {where}"
    # A model cannot count its way to an unnumbered line, but it can find a quotation.
    quote = excerpt("\n".join(passage.bodies[start : start + length]), 16, 10 if length > COUNTABLE else 0)
    return f'{span} {where}: "{quote}"'
