"""Text that the model has been sent: how a note names it, and its lines apart from their numbers."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from shared import wire

from .notes import excerpt
from .passages import line_hashes, line_keys

_PATH_FIELDS = ("file_path", "path", "filePath", "absolute_path", "target_file", "notebook_path")
_CD = re.compile(r"^cd \S+ && ")


@dataclass(frozen=True, eq=False)
class Source:
    """Text that the model has been sent: a tool call's input, or a tool's result."""

    kind: Literal["input", "result"]
    call_id: str
    tool: str  # Empty if the call is not in the history.
    input: Any  # The call's parsed JSON input, or a str for freeform tools; set on both kinds.
    texts: tuple[str, ...]  # A result's text parts as sent; () for an input.
    original: tuple[str, ...] = ()  # As they came, if they were edited.
    is_error: bool = False
    is_scripted: bool = False  # A program at the provider made the call and reads the result. The model sees neither.

    @property
    def command(self) -> str:
        value = self.input
        if isinstance(value, dict):
            value = value.get("command") or value.get("cmd") or value.get("commands")
        words = value if isinstance(value, list) else [value]
        return " ".join(word for word in words if isinstance(word, str))

    @cached_property
    def label(self) -> str:
        """The call as a model can recognise it: the tool, with its file, command or input."""
        fields = self.input if isinstance(self.input, dict) else {}
        path = next((fields[name] for name in _PATH_FIELDS if isinstance(fields.get(name), str)), "")
        if path and "pattern" not in fields:
            subject = "/".join(path.split("/")[-2:])
        else:
            subject = _CD.sub("", self.command) or (wire.dumps_text(self.input) if self.input else "")
        return f"{self.tool} `{excerpt(subject, 28, 14)}`" if subject else self.tool

    @cached_property
    def parts(self) -> list[tuple[str, str]]:
        """Each text, after the words that tell it from the others."""
        if self.kind == "input":
            return [(f"{name} in " if name else "", text) for name, text in _strings(self.input, "", 4)]
        return [(f"part {n} of " if len(self.texts) > 1 else "", text) for n, text in enumerate(self.texts, 1)]

    @cached_property
    def size(self) -> int:
        """A measure of the work that its text takes: the characters, and 25 more for each line."""
        return sum(len(text) + 25 * (1 + max(text.count("\n"), text.count("\r"))) for _, text in self.parts)

    @cached_property
    def keys(self) -> frozenset[int]:
        return frozenset().union(*(line_keys(text.split("\n")) for _, text in self.parts))

    @cached_property
    def hashes(self) -> Sequence[int]:
        """Of each line's key, in order. They say where a line is without the text."""
        return line_hashes(line for _, text in self.parts for line in text.split("\n"))

    @cached_property
    def original_keys(self) -> frozenset[int]:
        return frozenset().union(*(line_keys(text.split("\n")) for text in self.original))


def is_error(result: wire.Json) -> bool:
    return bool(result.get("is_error")) or result.get("status") in ("failed", "incomplete")


def is_scripted(block: wire.Json) -> bool:
    """Of a call or a result."""
    caller = block.get("caller")
    return isinstance(caller, dict) and caller.get("type") != "direct"


def _strings(value: Any, name: str, depth: int) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield name, value
    elif depth and isinstance(value, dict):
        for key, item in value.items():
            if key.isidentifier():
                yield from _strings(item, f"{name}.{key}" if name else key, depth - 1)
    elif depth and isinstance(value, list):
        for index, item in enumerate(value):
            yield from _strings(item, f"{name}[{index}]", depth - 1)
