"""Replace lines that the model has already seen with a note of where."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from .index import SourceIndex
from .marks import line_key
from .notes import TABLE, excerpt, pays
from .passages import Passage, spans
from .places import Places, add_places, related
from .source import Source

MAX_PLACES = 4  # Of one line in one source.
MIN_SAVING = 10  # Tokens. Less is not worth sending the reader elsewhere.
COUNTABLE = 6  # Lines. A note quotes the end of a longer run too.


class Match(NamedTuple):
    length: int
    source: Source | None  # None for the text that is being written.
    passage: Passage
    start: int
    lead: str  # What each new line has in front: a diff's sign, or more indentation.


def dedupe(result: Source, earlier: SourceIndex, within: bool) -> tuple[tuple[str, ...], tuple[Source, ...]]:
    """The texts with notes, and the sources that those need. With `within`, a text's own lines count as seen."""
    texts = result.texts
    own, parallel = _call_of(result, earlier.sources)
    sources = related(result, earlier, unseen=parallel)
    if not sources and not within:
        return texts, ()
    trails: dict[Source, list[Source]] = {}

    def name(source: Source) -> str:
        if source not in trails:
            trails[source] = _trail(source, earlier.sources, uncounted={own, *parallel})
        return _name(trails[source], own)

    writers = [Writer(text, sources, name, within) for text in texts]
    shrunk = tuple(writer.write() for writer in writers)
    needs = (need for source in sources if any(source in w.needs for w in writers) for need in trails[source])
    return shrunk, tuple(dict.fromkeys(needs))


class Writer:
    """Writes one text, taking at each line the longest run that was seen before."""

    def __init__(self, text: str, sources: dict[Source, Places], name: Callable[[Source], str], within: bool) -> None:
        self.text = text
        self.lines = text.split("\n")
        self.name = name
        self.within = within
        # Rows are hard to read away from their header, so a text with a table is replaced whole or not at all.
        self.fewest = len(self.lines) if TABLE.search(text) else 1
        self.out: list[str] = []
        self.needs: set[Source | None] = set()
        self.own: Places = {}
        self.indexes = [(None, self.own), *sources.items()]
        self.previous: tuple[Source | None, str] | None = None

    def write(self) -> str:
        for span in spans([("", self.text)]):
            self._write_passage(span.passage(self.lines), self.lines[span.start : span.stop])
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


def _call_of(result: Source, earlier: Sequence[Source]) -> tuple[Source | None, list[Source]]:
    """Its call, and the parallel calls after that, which are not "previous"."""
    parallel: list[Source] = []
    for source in reversed(earlier):
        if source.kind == "input":
            if source.call_id == result.call_id:
                return source, parallel
            parallel.append(source)
    return None, []


def _trail(source: Source, earlier: Sequence[Source], uncounted: Collection[Source | None]) -> list[Source]:
    """A source and the later ones of the same name, which a reader counts back through to reach it."""
    later = earlier[earlier.index(source) + 1 :]
    alike = [s for s in later if s.label == source.label and s.kind == source.kind and s.tool == source.tool]
    return [source, *(s for s in alike if not s.is_scripted and s not in uncounted)]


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
