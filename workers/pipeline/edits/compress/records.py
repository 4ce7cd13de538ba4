"""Edits to JSON: no padding, and uniform records as rows under one header."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from shared import wire

from .notes import NOTE, pays

_START = re.compile(r'^(?:\{\s*+"|\[\s*+[\[{"\d-])', re.MULTILINE)
_LINE_END = re.compile(r"[ \t\r]*+(?:\n|\Z)")
_STRING_OR_SPACE = re.compile(r'"(?:[^"\\]++|\\.)*+"|\s++')
_MAX_FAILURES = 16  # Each may have read the whole text.
_MIN_FOLDER = 16  # The shortest path or address that a column's cells leave to the header.
_MAX_DEPTH = 6  # Deeper values are only minified, as is a text with more objects.
_MAX_OBJECTS = 3_000
_ABSENT = object()


def shrink_json(text: str) -> str:
    """Rewrite each JSON object or array that has its lines to itself."""
    out: list[str] = []
    done = failures = 0
    for found in _START.finditer(text):
        start = found.start()
        if start < done or failures == _MAX_FAILURES:
            continue
        try:
            value, end = wire.scan(text, start)
            short = _rewrite(value, text[start:end]) if _LINE_END.match(text, end) else text[start:end]
        except (ValueError, RecursionError):
            failures += 1
            continue
        out += text[done:start], short
        done = end
    return "".join(out) + text[done:]


def _rewrite(value: Any, original: str) -> str:
    minified = _dump(value)
    # Parsing loses a repeated key and the sign of -0, and can turn escapes into the look of a note.
    if _STRING_OR_SPACE.sub("", minified) != _STRING_OR_SPACE.sub("", original) or NOTE.search(minified):
        return original
    short = _render(value, _MAX_DEPTH) if minified.count("{") <= _MAX_OBJECTS and "},{" in minified else minified
    return short if pays(short, original) else original


def _dump(value: Any) -> str:
    return wire.dumps(value).decode()  # By way of bytes, so that half an emoji stays an escape.


def _render(value: Any, depth: int) -> str:
    plain = _dump(value)
    if not depth or "},{" not in plain or isinstance(value, str):
        return plain
    if isinstance(value, dict):
        return "{" + ",".join(f"{_dump(key)}:{_render(item, depth - 1)}" for key, item in value.items()) + "}"
    if len(value) > 1 and _shared_keys(value):
        columns: list[list[str]] = []
        header = _header(value, columns, depth)
        rows = "\n".join(map(",".join, zip(*columns, strict=True)))
        table = f"[{len(value)} rows of {header}:\n{rows}]"
        return table if columns and pays(table, plain) else plain
    return "[" + ",".join(_render(item, depth - 1) for item in value) + "]"


def _shared_keys(values: Sequence[Any]) -> list[str]:
    """The keys of the fullest record, if each value is a record with most of those and no other."""
    if not all(isinstance(value, dict) for value in values):
        return []
    keys = max(values, key=len).keys()
    return list(keys) if all(value.keys() <= keys and 2 * len(value) > len(keys) for value in values) else []


def _header(values: Sequence[Any], columns: list[list[str]], depth: int) -> str:
    """What the values have in common, with a _ for each column that this adds."""
    if depth and (keys := _shared_keys(values)):
        fields = (f"{_dump(key)}:{_header([v.get(key, _ABSENT) for v in values], columns, depth - 1)}" for key in keys)
        return "{" + ",".join(fields) + "}"
    cells = ["" if value is _ABSENT else _render(value, depth) for value in values]
    if len(set(cells)) == 1:
        return cells[0]
    if all(isinstance(value, str) for value in values) and len(folder := _shared_folder(values)) >= _MIN_FOLDER:
        columns.append([_dump(value.removeprefix(folder)) for value in values])
        return f"{_dump(folder)}+_"
    columns.append(cells)
    return "_"


def _shared_folder(paths: Sequence[str]) -> str:
    steps = zip(min(paths).split("/")[:-1], max(paths).split("/")[:-1], strict=False)
    return "".join(f"{name}/" for name, _ in takewhile(lambda pair: pair[0] == pair[1], steps))
