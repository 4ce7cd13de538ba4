"""What a tag may be. Tags say who or what spent the money. They go in usage records, and never in metric labels."""

import re
from collections.abc import Mapping
from typing import Annotated

from pydantic import AfterValidator

MOST_TAGS = 16  # On a key, and again on a call.
LONGEST_VALUE = 256
TAG_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")


def checked(tags: Mapping[str, str]) -> Mapping[str, str]:
    """Raises `ValueError`, with a message that quotes nothing of a bad name or value."""
    if len(tags) > MOST_TAGS:
        raise ValueError(f"tags: give at most {MOST_TAGS}")
    for name, value in tags.items():
        if not TAG_NAME.fullmatch(name):
            raise ValueError("tags: a name has 1 to 64 letters, digits, '_', '.' or '-'")
        if not (0 < len(value) <= LONGEST_VALUE and value.isprintable()):
            raise ValueError(f"tags: write {name}=VALUE, with 1 to {LONGEST_VALUE} printable characters")
    return tags


Tags = Annotated[dict[str, str], AfterValidator(checked)]
