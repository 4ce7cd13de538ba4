"""`thrifty`: one switch for every saving that loses nothing, and the words that say which savings are on."""

import os
from typing import Any

from shared.config.savings import Cache, Compression, Level

VARIABLE = "KEDGE_THRIFTY"
SETTINGS: dict[str, dict[str, Any]] = {"cache": {"keep_warm": True}, "compression": {"level": "dedupe"}}


def from_environment() -> dict[str, bool]:
    """`kedge up --thrifty` sets the variable, so that each child has the switch, at every reload too."""
    is_set = os.environ.get(VARIABLE, "").strip().lower() in ("1", "true", "t", "yes", "y", "on")
    return {"thrifty": True} if is_set else {}


def filled(tables: dict[str, Any]) -> dict[str, Any]:
    """What the config states outranks the switch, so that one saving can be left out."""
    stated = {name: tables.get(name, {}) for name in SETTINGS}
    return tables | {name: SETTINGS[name] | table for name, table in stated.items() if isinstance(table, dict)}


def savings(cache: Cache, compression: Compression, default_level: Level) -> str:
    level = compression.level or default_level
    optional = {"dedupe": level == "dedupe", "keep-warm pings": cache.keep_warm}
    on = ["cache markers", "learned lifetimes"]
    if level != "off":
        on.append("safe compression")
    on += [name for name, is_on in optional.items() if is_on]
    off = [name for name, is_on in optional.items() if not is_on]
    text = f"Savings that are on: {', '.join(on)}."
    if off:
        text += f"\nOff: {', '.join(off)}. `kedge up --thrifty` turns on all that the config does not turn off."
    return text
