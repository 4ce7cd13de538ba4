"""A model's family and version, read from its name: `claude-sonnet-4-6` is version 4.6 of Claude Sonnet."""

import re
from collections.abc import Iterable
from typing import NamedTuple

_RELEASE = re.compile(r"[-@](\d{8}|\d{4}-\d\d-\d\d|latest|preview)\b|\[.*\]$")
_VERSIONED_WORD = re.compile(r"(?P<word>[a-z]*)(?P<version>\d{1,2}([.p]\d{1,2})*)")  # As in `5.6`, `k2p5` or `qwen3`.


class Lineage(NamedTuple):
    family: tuple[str, ...]
    version: tuple[int, ...]


def lineage(model: str) -> Lineage:
    name = _RELEASE.sub("", model.rpartition("/")[2].lower())
    family: list[str] = []
    version: list[int] = []
    for word in name.split("-"):
        if versioned := _VERSIONED_WORD.fullmatch(word):
            family += filter(None, [versioned["word"]])
            version += map(int, re.split("[.p]", versioned["version"]))
        else:
            family.append(word)
    return Lineage(tuple(family), tuple(version))


def stand_in(model: str, priced: Iterable[str]) -> str | None:
    """Of the priced models, another release of the same one, or else the latest of its family."""
    own = lineage(model)
    relatives = {lineage(name): name for name in priced if lineage(name).family == own.family}
    return relatives.get(own) or (relatives[max(relatives)] if relatives else None)
