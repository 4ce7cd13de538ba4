"""The sources before a result. Their marks are kept in one string, so that a search does not visit each source."""

from array import array
from bisect import bisect, bisect_left
from collections import defaultdict
from collections.abc import Iterable

from .source import MAX_HISTORY, Source


class SourceIndex:
    def __init__(self, sources: Iterable[Source] = ()) -> None:
        self.sources = list(sources)  # Oldest first. It may only be added to.
        self._marks = ""
        self._starts = array("q", [0])  # Of each source among the marks, and then the end of the last.
        self._sizes = array("q", [0])  # Of all that is searched before each source, and then of all.

    def first(self, count: int) -> "SourceIndex":
        """A copy with only this many sources."""
        copy = SourceIndex()
        copy.sources = self.sources[:count]
        copy._starts = self._starts[: count + 1]
        copy._sizes = self._sizes[: count + 1]
        copy._marks = self._marks[: copy._starts[-1]]
        return copy

    def holders(self, wanted: Iterable[str]) -> dict[Source, set[str]]:
        """Which of these marks each source has, newest first, as far back as `MAX_HISTORY`."""
        self._catch_up()
        starts = self._starts
        oldest = starts[bisect_left(self._sizes, self._sizes[-1] - MAX_HISTORY)]
        find = self._marks.find
        found = defaultdict(set)
        for mark in wanted:
            at = find(mark, oldest)
            while at >= 0:
                following = bisect(starts, at)
                found[following - 1].add(mark)
                at = find(mark, starts[following])
        return {self.sources[number]: found[number] for number in sorted(found, reverse=True)}

    def _catch_up(self) -> None:
        new = self.sources[len(self._starts) - 1 :]
        searched = [(_distinct(source.marks), source.size) if _is_searched(source) else ("", 0) for source in new]
        for marks, size in searched:
            self._starts.append(self._starts[-1] + len(marks))
            self._sizes.append(self._sizes[-1] + size)
        self._marks += "".join([marks for marks, _ in searched])


def _distinct(marks: str) -> str:
    return "".join(set(marks))


def _is_searched(source: Source) -> bool:
    """The model must have seen it, and a note must be able to name it."""
    return bool(source.tool) and not source.is_scripted and source.size <= MAX_HISTORY
