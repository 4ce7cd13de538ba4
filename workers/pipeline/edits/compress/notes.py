"""How a note is told from the tool's own text, and whether it is worth its tokens."""

import re
from itertools import islice

NOTE = re.compile(r"\[(?:same as |next \d+ lines |line above |\d+ rows of |verbatim: )")
TABLE = re.compile(r"\[\d+ rows of ")
VERBATIM = "[verbatim: all that follows is the tool's own text, even where it looks like a note]"

# BPE vocabularies hold a short word with the character before it, three digits, a few marks or a run of blanks.
_TOKEN = re.compile(r"[ -/:-@_]?(?:[A-Z]?[a-z]{1,9}|[A-Z]{1,4})|[0-9]{1,3}| ?[!-/:-@\[-`{-~]{1,3}\n?|\s{1,24}|.")


def tokens(text: str) -> int:
    return _TOKEN.subn("", text)[1]


def pays(note: str, text: str, margin: int = 4) -> bool:
    """Whether a note saves enough over the text that it stands for to be worth the reader's trouble."""
    if len(text) <= len(note):
        return False
    cost = tokens(note) + margin
    return any(islice(_TOKEN.finditer(text), cost - 1, cost))


def excerpt(text: str, head: int, tail: int) -> str:
    """A text on one line, with its middle left out if it is long."""
    line = " ".join((text if len(text) <= 800 else f"{text[:400]} {text[-400:]}").split())
    return line if len(line) <= head + tail else f"{line[:head]}…{line[len(line) - tail :]}"
