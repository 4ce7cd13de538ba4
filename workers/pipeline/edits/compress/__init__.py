"""Shrink a new tool result without dropping or rewording a fact. docs/compression.md shows each edit."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from .dedupe import dedupe
from .lines import clean_terminal, fold_paths, fold_repeats
from .notes import NOTE, VERBATIM
from .records import shrink_json
from .source import Source

__all__ = ["Shrunk", "Source", "compress"]

MAX_SIZE = 250_000  # A larger result is left alone, so that it cannot hold up a worker's other calls.


@dataclass(frozen=True)
class Shrunk:
    texts: tuple[str, ...]  # One for each of the result's.
    needs: tuple[Source, ...]  # The earlier sources that its notes refer to.


def compress(
    result: Source, earlier: Sequence[Source], level: Literal["safe", "dedupe"], read_tools: Collection[str]
) -> Shrunk | None:
    """Return what to send for a result, or None to send it as it came. `earlier` is oldest first."""
    is_read = result.reads_file(read_tools)
    if result.size > MAX_SIZE or (is_read and level == "safe"):
        return None
    texts = result.texts if is_read else tuple(map(clean_terminal, result.texts))
    if any(map(NOTE.search, texts)):
        return Shrunk(tuple(text and f"{VERBATIM}\n{text}" for text in result.texts), ())
    if not is_read:
        texts = tuple(fold_paths(fold_repeats(shrink_json(text))) for text in texts)
    needs: tuple[Source, ...] = ()
    if level == "dedupe":
        texts, needs = dedupe(texts, result.call_id, earlier, within=not is_read)
    # Providers refuse a blank text block.
    texts = tuple(text if text.strip() else original for text, original in zip(texts, result.texts, strict=True))
    return Shrunk(texts, needs) if texts != result.texts else None
