"""A text's lines apart from their numbers, so that they can be recognised under other numbers."""

import re
import sys
from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import dataclass
from itertools import compress, count, pairwise, repeat
from zlib import crc32

_GUTTER = re.compile(r"( {0,12}[0-9]{1,9})([\t→:|-])")
_MARGIN = " \t+-0123456789→:|"
MIN_KEY = 8  # A shorter line is too common to start a match.
_CHARACTERS = sys.maxunicode + 1


def line_key(line: str) -> str:
    """What is left of a line under any numbering, indentation or diff sign."""
    return line.lstrip(_MARGIN)


def line_keys(texts: Iterable[str]) -> set[str]:
    return {key for text in texts for line in text.split("\n") if len(key := line.lstrip(_MARGIN)) >= MIN_KEY}


def marks(keys: Iterable[str]) -> str:
    """A hash of each key as one character, since a string is small and quick to search. Two keys may share a mark."""
    return "".join([chr(crc32(key.encode("utf-8", "replace")) % _CHARACTERS) for key in keys])


@dataclass(eq=False)
class Passage:
    """Adjacent lines, either all numbered in sequence or all taken whole."""

    first: int  # The first line's own number, or else its position in the text.
    numbered: bool
    bodies: list[str]  # Without their numbers.
    part: str = ""  # Which of its source's texts it is in.
    whole: bool = False  # Whether it is all of that text.


Places = dict[str, list[tuple[Passage, int]]]


def add_places(places: Places, passage: Passage, start: int = 0) -> None:
    for index in range(start, len(passage.bodies)):
        if len(key := line_key(passage.bodies[index])) >= MIN_KEY:
            places.setdefault(key, []).append((passage, index))


def find_places(parts: Iterable[tuple[str, str]], wanted: Container[str]) -> Places:
    """Where the lines with these keys are in a source's texts."""
    places: Places = {}
    for part, text in parts:
        for passage in passages(text.split("\n"), part):
            keys = list(map(str.lstrip, passage.bodies, repeat(_MARGIN)))
            for index in compress(count(), map(wanted.__contains__, keys)):
                places.setdefault(keys[index], []).append((passage, index))
    return places


def passages(lines: list[str], part: str = "") -> list[Passage]:
    gutters = list(map(_GUTTER.match, lines))
    if not any(gutters):
        return [Passage(1, False, lines, part, whole=True)]
    uses = Counter(int(gutter[1]) for gutter in gutters if gutter)
    follows = [False, *(_follows(a, b, uses) for a, b in pairwise(gutters)), False]
    found: list[Passage] = []
    for i, (line, gutter) in enumerate(zip(lines, gutters, strict=True)):
        if gutter and (follows[i] or follows[i + 1]):
            if not follows[i]:
                found.append(Passage(int(gutter[1]), True, [], part))
            line = line[gutter.end() :]
        elif not found or found[-1].numbered:
            found.append(Passage(i + 1, False, [], part))
        found[-1].bodies.append(line)
    return found


def _follows(a: re.Match[str] | None, b: re.Match[str] | None, uses: Counter[int]) -> bool:
    """Whether two gutters count up in one style, with numbers that name no other line."""
    if not (a and b):
        return False
    number = int(a[1])
    following = str(number + 1).rjust(len(a[1]), "0" if a[1][0] == "0" else " ")
    return b[0] == following + a[2] and uses[number] == uses[number + 1] == 1
