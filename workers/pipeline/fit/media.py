"""A model that cannot take an image or a document is told that there was one."""

from collections.abc import Iterator
from typing import Any

from shared.config.providers import Feature
from shared.dialects import CHAT, Dialect
from shared.wire import Json, objects
from workers.pipeline.history.blocks import MARKER_FIELDS
from workers.pipeline.history.request import Part, Request

_FEATURES: dict[str, Feature] = {
    **dict.fromkeys(("image", "image_url", "input_image"), "images"),
    **dict.fromkeys(("document", "file", "input_file"), "documents"),
}
_NOTES = {
    "images": "[An image was here. It is left out, because this model cannot see images.]",
    "documents": "[A document was here. It is left out, because this model cannot read attached files.]",
}
_HOLDERS = ("content", "output")


def would_lose(request: Request, lacks: frozenset[Feature]) -> bool:
    return not lacks.isdisjoint(_NOTES) and any(not lacks.isdisjoint(turn.derive(_needs)) for turn in request.turns)


def with_notes(holder: Json, dialect: Dialect, lacks: frozenset[Feature], dropped: list[str]) -> Json:
    """`holder` is a turn, or a block in one."""
    if lacks.isdisjoint(_NOTES) or lacks.isdisjoint(_features(holder)):
        return holder
    if (feature := _feature(holder)) is not None:
        dropped.append(feature)
        marker = {name: holder[name] for name in MARKER_FIELDS if name in holder}
        return {"type": dialect.text_type, "text": _NOTES[feature], **marker}
    name = next(name for name in _HOLDERS if objects(holder.get(name)))
    blocks = [with_notes(block, dialect, lacks, dropped) for block in objects(holder[name])]
    if dialect is CHAT and all(block.keys() == {"type", "text"} for block in blocks):
        return holder | {name: "\n\n".join(str(block["text"]) for block in blocks)}  # Some take only a string.
    return holder | {name: blocks}


def _needs(turn: Part) -> frozenset[Feature]:
    return frozenset(_features(turn.value))


def _features(holder: Json) -> Iterator[Feature]:
    if feature := _feature(holder):
        yield feature
    for name in _HOLDERS:
        for block in objects(holder.get(name)):
            yield from _features(block)


def _feature(block: Json) -> Feature | None:
    source: Any = block.get("source")
    is_text = isinstance(source, dict) and source.get("type") in ("text", "content")
    return None if is_text else _FEATURES.get(str(block.get("type")))
