"""Tables whose keys are model names, or patterns in which `*` stands for any text."""

import glob
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import TypeVar

Entry = TypeVar("Entry")


def best_match(table: Mapping[str, Entry], name: str) -> Entry | None:
    """An exact name wins, then the longest pattern, then the first."""
    if name in table:
        return table[name]
    matching = [key for key in table if "*" in key and name and fnmatchcase(name, _only_stars(key))]
    return table[max(matching, key=len)] if matching else None


def _only_stars(pattern: str) -> str:
    """Brackets are part of some names, such as `claude-opus-5-6[1m]`."""
    return "*".join(map(glob.escape, pattern.split("*")))
