"""Small conversions of content that more than one pair of dialects needs."""

from typing import Any

from shared import wire
from shared.wire import Json


def reminder(part: Json) -> Json:
    """System text in a user's turn. Many servers refuse a later system message, or move it up and lose the cache."""
    return part | {"text": f"<system-reminder>\n{part['text']}\n</system-reminder>"} if "text" in part else part


def tool_input(arguments: Any) -> Json:
    """Messages takes only an object, and models do write other things."""
    try:
        value = wire.loads(arguments.strip() or "{}") if isinstance(arguments, str) else arguments or {}
    except (ValueError, RecursionError):
        value = None
    return value if isinstance(value, dict) else {"invalid_arguments": arguments}
