"""Whether the JSON text of a call's arguments is all there."""

import re
from typing import Any

from shared import wire

_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+("|\\?\Z)', re.DOTALL)


def value_of(arguments: str) -> Any:
    """None unless the text is JSON."""
    try:
        return wire.loads(arguments)
    except (ValueError, RecursionError):
        return None


def is_half(arguments: str) -> bool:
    """Whether it stops with a bracket open. Text that is only malformed is the model's mistake, which agents handle."""
    if not arguments.lstrip().startswith(("{", "[")) or value_of(arguments) is not None:
        return False
    bare = _STRING.sub("", arguments)
    return bare.count("{") + bare.count("[") > bare.count("}") + bare.count("]")
