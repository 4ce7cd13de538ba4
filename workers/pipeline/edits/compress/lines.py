"""Edits to terminal output: escapes, progress lines, repeated lines and repeated paths."""

import re
from collections.abc import Callable
from itertools import groupby, pairwise
from typing import NamedTuple

from .notes import pays, tokens

# Colours, erasures and modes. Cursor moves and links stay: they separate words and carry addresses.
_ESCAPE = re.compile(r"\x1b(?:\[[0-9;:]*+[mK]|\[\?[0-9;]*+[hl]|\(B)")
_READING = re.compile(r"(?<![\d./])\d[\d.]*+ ?(?:%|/\d++(?!/))|[⠁-⣿]")  # 40%, 4/10 (but no date), or a spinner.
_WORD = re.compile(r"\w+")
# A log's [tag], or a path after at most two words.
_PATH = re.compile(
    r"[ \t]*+(?:\[[^\]]{1,40}+\] [ |]*+"
    r"|(?:\S{1,24}+ {1,4}+){0,2}?(?:[\w.@~-]*+/|[\w-]++\.[a-z]{1,4}[:(])[\w.@~/-]*+(?>(?:::\w++)*):{0,2})"
)
_CUT = re.compile(r"/(?![^\[]*\])|::?|[\]|] |$")
_MESSAGE = re.compile(r"[\d(),:]++(?<=:)( .{20,})")  # What a compiler or linter says after a line and column.
_OWN_PATH = re.compile(r"[\w.@~/-]+:?")
_MAX_CUTS = 8
_NOTE_TOKENS = 18


class Fold(NamedTuple):
    """Lines from `start` on that share two ends, and the tokens saved by this fold and those before it."""

    saved: int
    start: int
    prefix: str = ""
    suffix: str = ""


def clean_terminal(text: str) -> str:
    text = _ESCAPE.sub("", text)
    if text.count("\r") == text.count("\r\n"):
        return text
    return "\n".join(_last_frames(line) if "\r" in line else line for line in text.split("\n"))


def _last_frames(line: str) -> str:
    """Drop a meter's reading where its next one overwrites it. Other text between returns may be data."""
    frames = line.split("\r")
    meters = pairwise([*map(_meter, frames), None])
    return "\r".join(frame for frame, (now, then) in zip(frames, meters, strict=True) if now is None or now != then)


def _meter(frame: str) -> list[str] | None:
    """The words before a frame's reading, if it has one."""
    reader = _READING.search(frame)
    return _WORD.findall(frame, 0, reader.start()) if reader else None


def fold_repeats(text: str) -> str:
    out = []
    for line, run in groupby(text.split("\n")):
        out.append(line)
        if more := len(list(run)) - 1:
            note = f"[line above repeats {more} more times]"
            rest = [line] * more
            out += [note] if pays(note, "\n".join(rest)) else rest
    return "\n".join(out)


def fold_paths(text: str, *, of_matches: bool = False) -> str:
    """In a search's matches, whatever follows a line's own path is a file's text, and stays."""
    lines = text.split("\n")
    best = _best_folds(lines, _folders if of_matches else _ends)
    out = []
    end = len(lines)
    while end:
        _, start, prefix, suffix = best[end]
        out += [line.removeprefix(prefix).removesuffix(suffix) for line in reversed(lines[start:end])]
        if prefix:
            ending = f' and end with "{suffix}"' if suffix else ""
            out.append(f'[next {end - start} lines start with "{prefix}"{ending}]')
        end = start
    return "\n".join(reversed(out))


def _best_folds(lines: list[str], ends_of: Callable[[str], list[tuple[str, str]]]) -> list[Fold]:
    """For each count of lines, the last fold in the cheapest way to write that many."""
    best = [Fold(0, 0)]
    running: dict[tuple[str, str], tuple[int, int, int]] = {}
    for i, (line, following) in enumerate(pairwise([*lines, ""])):
        choice = Fold(best[i].saved, i)
        before = running
        running = {}
        for ends in ends_of(line):
            if ends in before:
                each, saved, start = before[ends]
            elif following.startswith(ends[0]) and following.endswith(ends[1]):
                each = tokens("".join(ends)) - 1
                saved = -len(line) - _NOTE_TOKENS
                start = i
            else:
                continue
            saved, start = max((saved, start), (best[i].saved - each - _NOTE_TOKENS, i))
            running[ends] = each, saved + each, start
            if saved + each > choice.saved:
                choice = Fold(saved + each, start, *ends)
        best.append(choice)
    return best


def _folders(line: str) -> list[tuple[str, str]]:
    return [(prefix, "") for prefix, suffix in _ends(line) if not suffix and _OWN_PATH.fullmatch(prefix)]


def _ends(line: str) -> list[tuple[str, str]]:
    """Each prefix and suffix that a line could leave to a note."""
    path = _PATH.match(line, 0, 300)
    if not path:
        return []
    ends = [(line[:cut], "") for cut in sorted({cut.end() for cut in _CUT.finditer(path[0])})[-_MAX_CUTS:]]
    message = _MESSAGE.match(line, path.end())
    return ends + [(prefix, message[1]) for prefix, _ in ends] if message else ends
