"""Puts a set of tools in the order in which it was first sent, since any other order misses the whole cache."""

from xxhash import xxh3_64_digest

from shared.wire import Json
from workers.pipeline.history.blocks import MARKER_FIELDS, tool_name
from workers.pipeline.history.chain import History
from workers.pipeline.history.request import Part, Request

NAME_BYTES = 8

Order = bytes  # The digests of the tools' names. This is a stored format.


def order_of(history: History) -> Order:
    return b"".join([tool.part.derive(_name) for tool in history.tools])


def set_of(order: Order) -> str:
    """The same for every order of the same names."""
    return xxh3_64_digest(b"".join(sorted(_names(order)))).hex()


def in_order(history: History, order: Order) -> Request:
    request = history.request
    if request.get("tools"):
        request = request.setting(tools=request.fields["tools"].derive(_sorted_field, order))
    turns = list(request.turns)
    for at in history.declaring:
        turns[at] = turns[at].derive(_sorted_item, order)
    return request.with_turns(turns)


def _name(tool: Part) -> bytes:
    return xxh3_64_digest(tool_name(tool).encode())


def _names(order: Order) -> list[bytes]:
    return [order[start : start + NAME_BYTES] for start in range(0, len(order), NAME_BYTES)]


def _sorted_field(part: Part, order: Order) -> Part:
    return Part(_sorted(part.value, order))


def _sorted_item(part: Part, order: Order) -> Part:
    return Part(part.value | {"tools": _sorted(part.value["tools"], order)})


def _sorted(tools: list[Json], order: Order) -> list[Json]:
    """A marker stands for a point in the list, such as its end, so it stays while the tools move."""
    ranks = {name: rank for rank, name in enumerate(_names(order))}
    markers = (_markers(tool) for tool in tools if not tool.get("defer_loading"))
    moved = sorted(tools, key=lambda tool: ranks.get(_name(Part(tool)), len(ranks)))
    return [tool if tool.get("defer_loading") else _unmarked(tool) | next(markers) for tool in moved]


def _markers(tool: Json) -> Json:
    return {name: tool[name] for name in MARKER_FIELDS if name in tool}


def _unmarked(tool: Json) -> Json:
    return {name: value for name, value in tool.items() if name not in MARKER_FIELDS}
