"""Shrink a new tool result without dropping or rewording a fact."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from shared import wire
from shared.read_tools import DEFAULT_READ_TOOLS

__all__ = ["DEFAULT_READ_TOOLS", "Shrunk", "Source", "compress"]


@dataclass(frozen=True, eq=False)
class Source:
    """Text that the model has been sent: a tool call's input, or a tool's result."""

    kind: Literal["input", "result"]
    call_id: str
    tool: str
    input: Any
    texts: tuple[str, ...]


@dataclass(frozen=True)
class Shrunk:
    texts: tuple[str, ...]
    needs: tuple[Source, ...]


def compress(
    result: Source, earlier: Sequence[Source], level: Literal["safe", "dedupe"], read_tools: Collection[str]
) -> Shrunk | None:
    if result.tool in read_tools:
        return None
    try:
        texts = tuple(wire.dumps_text(wire.loads(text)) for text in result.texts)
    except (ValueError, RecursionError):
        return None
    return Shrunk(texts, ()) if sum(map(len, texts)) < sum(map(len, result.texts)) else None
