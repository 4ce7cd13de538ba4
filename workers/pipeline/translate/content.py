"""Small conversions of content that more than one pair of dialects needs."""

import contextlib
import re
from base64 import b64decode
from typing import Any

from shared import wire
from shared.wire import Json
from workers.pipeline.fit.turns import reminder
from workers.pipeline.history.request import Part
from workers.pipeline.translate.rules import Ineligible, text

_DATA_URL = re.compile(r"data:([^;,]+)[^,]*;base64,")
_PDF_START = "JVBERi"  # In base64.


def tool_input(arguments: Any) -> Json:
    """Messages takes only an object, and models do write other things."""
    try:
        value = wire.loads(arguments.strip() or "{}") if isinstance(arguments, str) else arguments or {}
    except (ValueError, RecursionError):
        value = None
    return value if isinstance(value, dict) else {"invalid_arguments": arguments}


def as_reminder(message: Part) -> Part:
    return Part({"role": "user", "content": list(map(reminder, message.value["content"]))})


def together(messages: list[Part]) -> Part:
    """Messages of one role as one."""
    return messages[0] if len(messages) == 1 else messages[-1].derive(_joined, *messages[:-1])


def _joined(last: Part, *earlier: Part) -> Part:
    return Part(last.value | {"content": [block for part in (*earlier, last) for block in part.value["content"]]})


def system_prompt(messages: list[Part]) -> Part:
    return together(messages).derive(_content)


def _content(message: Part) -> Part:
    return Part(message.value["content"])


def messages_block(part: Json) -> Json | None:
    """A part of a Chat message as a block of Messages, which refuses a blank text."""
    kind = part["type"]
    if kind in ("text", "refusal"):
        return {"type": "text", "text": part[kind]} if text(part[kind]).strip() else None
    if kind == "image_url":
        image = part["image_url"]
        url = text(image if isinstance(image, str) else image["url"])
        return {"type": "image", "source": _inline(url) or {"type": "url", "url": url}}
    if kind == "file":
        source = _document(part["file"].get("file_data") or "")
        title = part["file"].get("filename")
        return {"type": "document", "source": source} | ({"title": title} if title else {})
    raise Ineligible(f"holds a {kind} part, which Messages cannot express")


def _document(data: str) -> Json:
    source = _inline(f"data:application/pdf;base64,{data}" if text(data).startswith(_PDF_START) else data)
    if source and source["media_type"] == "application/pdf":
        return source
    if source and source["media_type"].startswith(("text/", "application/json")):
        with contextlib.suppress(ValueError):
            return {"type": "text", "media_type": "text/plain", "data": b64decode(source["data"]).decode("utf-8-sig")}
    raise Ineligible("holds a file that is neither an inline PDF nor UTF-8 text, which Messages cannot express")


def _inline(url: str) -> Json | None:
    if match := _DATA_URL.match(url):
        media_type = match[1].lower().replace("image/jpg", "image/jpeg")
        return {"type": "base64", "media_type": media_type, "data": url[match.end() :]}
    return None
