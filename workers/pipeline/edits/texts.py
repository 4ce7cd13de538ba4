"""The texts of a tool result, in any dialect."""

from typing import Any

from shared.wire import Json
from workers.pipeline.history.blocks import TEXT_TYPES, result_field


def texts_of(result: Json) -> tuple[str, ...]:
    content = result.get(result_field(result))
    parts = content if isinstance(content, list) else ()
    return (content,) if isinstance(content, str) else tuple(item["text"] for item in parts if _is_text(item))


def with_texts(result: Json, texts: list[str]) -> Json:
    name = result_field(result)
    left = iter(texts)
    if isinstance(result[name], str):
        return result | {name: texts[0]}
    return result | {name: [item | {"text": next(left)} if _is_text(item) else item for item in result[name]]}


def _is_text(item: Any) -> bool:
    return isinstance(item, dict) and item.get("type") in TEXT_TYPES and isinstance(item.get("text"), str)
