"""Text that the model has been sent: how a note names it, and its lines apart from their numbers."""

import re
from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct
from propcache.api import cached_property

from shared import wire
from shared.recent import one_copy

from .marks import line_keys, marks
from .notes import NOTE, excerpt
from .passages import Span, spans

MAX_HISTORY = 2_000_000  # In Source.size, newest first: a worker that is new to a conversation indexes it at once.
_PATH_FIELDS = ("file_path", "path", "filePath", "absolute_path", "target_file", "notebook_path")
_CD = re.compile(r"^cd \S+ && ")


class Source(Struct, frozen=True, eq=False, dict=True):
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
        if not isinstance(value, dict):
            return _joined(" ", value)
        program = _joined(" ", value.get("command") or value.get("cmd")) or _joined("\n", value.get("commands"))
        return program and f"{program} {_joined(' ', value.get('args'))}".rstrip(" ")

    @cached_property
    def label(self) -> str:
        """The call as a model can recognise it: the tool, with its file, command or input."""
        fields = self.input if isinstance(self.input, dict) else {}
        path = next((fields[name] for name in _PATH_FIELDS if isinstance(fields.get(name), str)), "")
        if path and "pattern" not in fields:
            subject = "/".join(path.split("/")[-2:])
        else:
            subject = _CD.sub("", self.command) or (wire.dumps_text(self.input) if self.input else "")
        return one_copy(f"{self.tool} `{excerpt(subject, 28, 14)}`") if subject else self.tool

    @cached_property
    def parts(self) -> list[tuple[str, str]]:
        """Each text, after the words that tell it from the others."""
        if self.kind == "input":
            return [(f"{name} in " if name else "", text) for name, text in strings_in(self.input)]
        return [(f"part {n} of " if len(self.texts) > 1 else "", text) for n, text in enumerate(self.texts, 1)]

    @cached_property
    def size(self) -> int:
        """A measure of the work that its text takes: the characters, and 25 more for each line."""
        return sum(len(text) + 25 * (1 + max(text.count("\n"), text.count("\r"))) for _, text in self.parts)

    @property
    def spans(self) -> list[Span]:
        return spans(self.parts)

    @cached_property
    def keys(self) -> list[str]:
        return line_keys([text for _, text in self.parts])

    @cached_property
    def marks(self) -> str:
        """One for each line. They say which lines it has and where, without the text."""
        return marks(self.keys) if self.size <= MAX_HISTORY else ""

    @cached_property
    def noted_marks(self) -> str | None:
        """Those of the original, if notes stand for some of it."""
        return marks(self.original_keys) if self.original and any(map(NOTE.search, self.texts)) else None

    @cached_property
    def original_keys(self) -> list[str]:
        return line_keys(self.original)


def is_error(result: wire.Json) -> bool:
    return bool(result.get("is_error")) or result.get("status") in ("failed", "incomplete")


def is_scripted(block: wire.Json) -> bool:
    """Of a call or a result."""
    caller = block.get("caller")
    return isinstance(caller, dict) and caller.get("type") != "direct"


def _joined(between: str, value: Any) -> str:
    return between.join(word for word in (value if isinstance(value, list) else [value]) if isinstance(word, str))


def strings_in(value: Any, name: str = "", depth: int = 4) -> Iterator[tuple[str, str]]:
    """Each, after its place."""
    if isinstance(value, str):
        yield name, value
    elif depth and isinstance(value, dict):
        for key, item in value.items():
            if key.isidentifier():
                yield from strings_in(item, f"{name}.{key}" if name else key, depth - 1)
    elif depth and isinstance(value, list):
        for index, item in enumerate(value):
            yield from strings_in(item, f"{name}[{index}]", depth - 1)
