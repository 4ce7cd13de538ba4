"""How a line is recognised: by its key, and where the text is not at hand, by its mark."""

from collections.abc import Iterable
from sys import maxunicode
from zlib import crc32

MIN_KEY = 8  # A shorter line is too common to start a match.
NO_MARK = "\0"  # That of a line with no key.
_MARGIN = " \t+-0123456789→:|"


def line_key(line: str) -> str:
    """What is left of a line under any numbering, indentation or diff sign."""
    return line.lstrip(_MARGIN)


def line_keys(texts: Iterable[str]) -> list[str]:
    """One for each line, and empty for a short one."""
    lines = (line for text in texts for line in text.split("\n"))
    return [key if len(key := line.lstrip(_MARGIN)) >= MIN_KEY else "" for line in lines]


def marks(keys: Iterable[str]) -> str:
    """A hash of each key as one character, since a string is small and quick to search. Two keys may share a mark."""
    return "".join([chr(1 + crc32(key.encode(errors="replace")) % maxunicode) if key else NO_MARK for key in keys])
