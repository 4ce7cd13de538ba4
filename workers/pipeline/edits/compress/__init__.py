"""Shrink a new tool result without dropping or rewording a fact. docs/decisions.md lists the edits."""

from collections.abc import Collection
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from .dedupe import dedupe
from .index import SourceIndex
from .latitude import Latitude, is_asked_again, latitude
from .lines import clean_terminal, fold_paths, fold_repeats
from .notes import NOTE, VERBATIM
from .records import shrink_json
from .source import Source

__all__ = ["Shrunk", "Source", "SourceIndex", "compress"]

MAX_SIZE = 250_000  # A larger result is left alone, so that it cannot hold up a worker's other calls.


class Shrunk(Struct, frozen=True):
    texts: tuple[str, ...]  # One for each of the result's.
    needs: tuple[Source, ...]  # The earlier sources that its notes refer to.


def compress(
    result: Source, earlier: SourceIndex, level: Literal["safe", "dedupe"], read_tools: Collection[str]
) -> Shrunk | None:
    """Return what to send for a result, or None to send it as it came."""
    allowed = latitude(result, read_tools)
    if result.size > MAX_SIZE or allowed is Latitude.NONE or (allowed is Latitude.FILE and level == "safe"):
        return None
    is_report = allowed is Latitude.REPORT
    texts = tuple(map(clean_terminal, result.texts)) if is_report else result.texts
    if any(map(NOTE.search, texts)):
        return Shrunk(tuple(text and f"{VERBATIM}\n{text}" for text in result.texts), ())
    if is_report:
        texts = tuple(fold_paths(fold_repeats(shrink_json(text))) for text in texts)
    elif allowed is Latitude.MATCHES:
        texts = tuple(fold_paths(text, of_matches=True) for text in texts)
    needs: tuple[Source, ...] = ()
    if level == "dedupe":
        cleaned = result if texts == result.texts else replace(result, texts=texts)
        texts, needs = dedupe(cleaned, earlier, within=is_report)
    # Providers refuse a blank text block.
    texts = tuple(text if text.strip() else original for text, original in zip(texts, result.texts, strict=True))
    return None if texts == result.texts or is_asked_again(result, earlier.sources) else Shrunk(texts, needs)
