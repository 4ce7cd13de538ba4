"""A text's lines apart from their numbers, so that they can be recognised under other numbers."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

_GUTTER = re.compile(r"( {0,12}[0-9]{1,9})([\t→:|-])")


@dataclass(eq=False)
class Passage:
    """Adjacent lines, either all numbered in sequence or all taken whole."""

    first: int  # The first line's own number, or else its position in the text.
    numbered: bool
    bodies: list[str]  # Without their numbers.
    part: str = ""  # Which of its source's texts it is in.
    whole: bool = False  # Whether it is all of that text.


class Span(NamedTuple):
    """Where a passage lies, without its text."""

    start: int  # Among the lines of all its source's texts.
    stop: int
    first: int
    numbered: bool
    part: str
    whole: bool = False

    def passage(self, lines: list[str]) -> Passage:
        bodies = lines[self.start : self.stop]
        if self.numbered:
            bodies = [line[gutter.end() :] for line in bodies if (gutter := _GUTTER.match(line))]
        return Passage(self.first, self.numbered, bodies, self.part, self.whole)


class _Opening(NamedTuple):
    line: int
    first: int
    numbered: bool


def spans(parts: Iterable[tuple[str, str]]) -> list[Span]:
    """Of texts, each after its name."""
    found: list[Span] = []
    for part, text in parts:
        before = found[-1].stop if found else 0
        gutters = list(map(_GUTTER.match, text.split("\n")))
        if not any(gutters):
            found.append(Span(before, before + len(gutters), 1, False, part, whole=True))
            continue
        openings = _openings(gutters)
        stops = [*(opening.line for opening in openings[1:]), len(gutters)]
        for (line, first, numbered), stop in zip(openings, stops, strict=True):
            found.append(Span(before + line, before + stop, first, numbered, part))
    return found


def _openings(gutters: list[re.Match[str] | None]) -> list[_Opening]:
    uses = Counter(int(gutter[1]) for gutter in gutters if gutter)
    follows = [False, *(_follows(a, b, uses) for a, b in pairwise(gutters)), False]
    found: list[_Opening] = []
    for i, gutter in enumerate(gutters):
        if gutter and (follows[i] or follows[i + 1]):
            if not follows[i]:
                found.append(_Opening(i, int(gutter[1]), True))
        elif not found or found[-1].numbered:
            found.append(_Opening(i, i + 1, False))
    return found


def _follows(a: re.Match[str] | None, b: re.Match[str] | None, uses: Counter[int]) -> bool:
    """Whether two gutters count up in one style, with numbers that name no other line."""
    if not (a and b):
        return False
    number = int(a[1])
    following = str(number + 1).rjust(len(a[1]), "0" if a[1][0] == "0" else " ")
    return b[0] == following + a[2] and uses[number] == uses[number + 1] == 1
