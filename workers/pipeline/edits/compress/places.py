"""Finds the earlier sources that have a result's lines, and where in them those are."""

from bisect import bisect
from collections.abc import Collection, Iterable

from .index import SourceIndex
from .marks import MIN_KEY, NO_MARK, line_key
from .passages import Passage
from .source import Source

MAX_SOURCES = 16
MIN_SHARED = 50  # Characters in the keys that a source shares. For fewer, a note almost never pays.

Places = dict[str, list[tuple[Passage, int]]]  # By key.


def add_places(places: Places, passage: Passage, start: int) -> None:
    for index in range(start, len(passage.bodies)):
        if len(key := line_key(passage.bodies[index])) >= MIN_KEY:
            places.setdefault(key, []).append((passage, index))


def related(result: Source, earlier: SourceIndex, unseen: Collection[Source]) -> dict[Source, Places]:
    """The sources that seem to have the most of its lines, of equals the newest, if each adds one."""
    lengths = dict(zip(result.marks, map(len, result.keys), strict=True))
    lengths.pop(NO_MARK, None)
    if sum(lengths.values()) < MIN_SHARED:
        return {}
    shared = earlier.holders(lengths)
    for source in unseen:
        shared.pop(source, None)
    lacking = set(lengths)
    chosen = []
    for source in sorted(shared, key=lambda source: -len(shared[source])):
        if not lacking.isdisjoint(shared[source]) and sum(map(lengths.__getitem__, shared[source])) >= MIN_SHARED:
            lacking -= shared[source]
            chosen.append(source)
    return {source: _places(source, shared[source]) for source in chosen[:MAX_SOURCES]}


def _places(source: Source, wanted: Iterable[str]) -> Places:
    """Of the lines with these marks. A long source is asked again and again for a few, so no other is looked at."""
    lines = "\n".join([text for _, text in source.parts]).split("\n")
    spans = source.spans
    stops = [span.stop for span in spans]
    passages: dict[int, Passage] = {}
    places: Places = {}
    for mark in wanted:
        at = -1
        while (at := source.marks.find(mark, at + 1)) >= 0:
            number = bisect(stops, at)
            if number not in passages:
                passages[number] = spans[number].passage(lines)
            places.setdefault(line_key(lines[at]), []).append((passages[number], at - spans[number].start))
    return places
