"""A tool whose name a target refuses goes by an alias there, which follows from the name alone."""

import re
from collections.abc import Mapping
from typing import Any

from xxhash import xxh3_64_hexdigest

from shared import wire

_NAME_FIELDS = ("name", "tool_name")
# Where a name stands further down in a tool, a choice or a turn. Schemas and inputs are the user's.
_HOLDERS = {"function", "custom", "tool", "tools", "allowed_tools", "tool_calls", "content", "tool_references"}
_ALIAS_IN_REPLY = re.compile(rb'(?<=name":)\s*"(\w[\w-]*_[0-9a-f]{10})"')
_HEAD = 20
_TAIL = 31


def alias(name: str, taken: re.Pattern[str]) -> str:
    """At most 63 characters. The end of an MCP tool's name says what it does, so the middle goes first."""
    plain = re.sub(r"[^\w-]", "_", name, flags=re.ASCII)
    if not plain[:1].isalpha():
        plain = f"t{plain}"
    if len(plain) > _HEAD + _TAIL + 1:
        plain = f"{plain[:_HEAD]}_{plain[-_TAIL:]}"
    digest = xxh3_64_hexdigest(wire.dumps(name))[:10]
    plainer = plain.lower().replace("-", "_")
    stems = [plain, *(plainer[start:] for start in range(len(plainer)) if plainer[start].isalpha())]
    return next(filter(taken.fullmatch, (f"{stem}_{digest}" for stem in stems)), f"t_{digest}")


def aliased(value: Any, taken: re.Pattern[str], found: dict[str, str]) -> Any:
    """Adds to `found` each name by its alias."""
    if isinstance(value, list):
        return [aliased(item, taken, found) for item in value]
    if not isinstance(value, dict) or str(value.get("type")).startswith("mcp_"):  # The provider runs those.
        return value
    changes = {key: aliased(value[key], taken, found) for key in _HOLDERS.intersection(value)}
    names_a_person = value.get("role") in ("user", "assistant", "system", "developer")
    for key in _NAME_FIELDS:
        if isinstance(name := value.get(key), str) and name and not names_a_person and not taken.fullmatch(name):
            changes[key] = alias(name, taken)
            found[changes[key]] = name
    return value | changes


def restore(reply: bytes, names: Mapping[str, str]) -> bytes:
    """In the JSON of a whole reply or of one event, in any dialect."""

    def original(found: re.Match[bytes]) -> bytes:
        name = names.get(found[1].decode())
        return found[0] if name is None else wire.dumps(name)

    return _ALIAS_IN_REPLY.sub(original, reply) if names else reply
