"""Writes, lengthens and strips cache markers, in each dialect's own way. `breakpoints` decides where."""

from collections.abc import Callable, Iterable
from typing import Any

from shared.config.providers import MarkerStyle
from shared.dialects import Dialect
from shared.wire import Json
from workers.pipeline.history.blocks import MARKER_FIELDS, NESTED_FIELDS, as_list, result_field
from workers.pipeline.history.chain import History
from workers.pipeline.history.request import Part, Request

LAST_TOOL = -1  # As a place; the others are indexes of blocks.
LONG = {"cache_control": "1h", "prompt_cache_breakpoint": "12h"}


def is_long(marker: Any) -> bool:
    return isinstance(marker, dict) and marker.get("ttl") in LONG.values()


def strip(request: Request, keep: MarkerStyle | None, marked: Iterable[int] | None = None) -> Request:
    """Remove the markers of any other style. `marked` gives the turns that may have some, if that is known."""
    marked = range(len(request.turns)) if marked is None else marked
    names = tuple(name for name in MARKER_FIELDS if name != keep)
    for name in ("system", "tools"):
        if name in request.fields and (stripped := request.fields[name].derive(_stripped, names)):
            request = request.setting(**{name: stripped})
    if turns := {at: stripped for at in marked if (stripped := request.turns[at].derive(_stripped, names))}:
        request = request.with_turns([turns.get(at, turn) for at, turn in enumerate(request.turns)])
    return request.without(*names) if any(name in request.fields for name in names) else request


def lengthen(history: History, places: Iterable[int]) -> Request:
    """Give the client's markers at these places the long lifetime."""
    request = history.request
    for place in places:
        request = _changed(request, history, place, _lengthened, history.blocks[place].index if place >= 0 else None)
    return request


def mark(request: Request, history: History, place: int, style: MarkerStyle, *, long: bool) -> Request:
    block = history.blocks[place] if place >= 0 else [tool for tool in history.tools if tool.markable][-1]
    return _changed(request, history, place, _marked, request.dialect, block.index, style, long)


def _changed(request: Request, history: History, place: int, change: Callable[..., Part], *arguments: Any) -> Request:
    turn = history.turn_of(place)
    if turn < 0:
        name = "tools" if place == LAST_TOOL else history.system_field
        return request.setting(**{name: request.fields[name].derive(change, *arguments)})
    turns = list(request.turns)
    turns[turn] = change(turns[turn], *arguments)  # Not remembered: markers move on, and it holds the text.
    return request.with_turns(turns)


def _marked(part: Part, dialect: Dialect, index: int | None, style: MarkerStyle, long: bool) -> Part:
    marker = {"type": "ephemeral"} | ({"ttl": LONG[style]} if long else {})
    if style == "prompt_cache_breakpoint":
        marker = {"mode": "explicit"}  # Its lifetime is a setting of the request.
    name = result_field(part.value) if isinstance(part.value, dict) else None
    blocks = list(as_list(part.value[name] if name else part.value, dialect.text_type))
    at = -1 if index is None else index
    blocks[at] = blocks[at] | {style: marker}
    return Part(part.value | {name: blocks} if name else blocks)


def _lengthened(part: Part, index: int | None) -> Part:
    def longer(holder: Json) -> Json:
        marker = holder.get("cache_control")
        return holder | {"cache_control": marker | {"ttl": "1h"}} if isinstance(marker, dict) else holder

    value = part.value
    blocks = value.get("content") if isinstance(value, dict) else value
    if index is None or not isinstance(blocks, list):
        return Part(_everywhere(value, longer))
    blocks = [*_everywhere(blocks[: index + 1], longer), *blocks[index + 1 :]]
    return Part(longer(value) | {"content": blocks} if isinstance(value, dict) else blocks)


def _stripped(part: Part, names: tuple[str, ...]) -> Part | None:
    """None if it has no such marker: a part that remembered itself would wait for the garbage collector."""
    if not any(name.encode() in part.raw for name in names):
        return None
    return Part(_everywhere(part.value, lambda holder: {key: holder[key] for key in holder if key not in names}))


def _everywhere(value: Any, change: Callable[[Json], Json]) -> Any:
    """Change each object that can hold a marker. A tool's schema and input are the user's, and are not entered."""
    if isinstance(value, list):
        return [_everywhere(item, change) for item in value]
    if not isinstance(value, dict):
        return value
    inner = [name for name in NESTED_FIELDS if isinstance(value.get(name), list | dict)]
    return change(value | {name: _everywhere(value[name], change) for name in inner})
