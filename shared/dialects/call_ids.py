"""Where each dialect keeps the ids of tool calls in one turn."""

from typing import NamedTuple

from shared.wire import Json, objects


class IdPlace(NamedTuple):
    holder: Json
    key: str
    is_call: bool  # Or else a result.


def in_messages(turn: Json) -> list[IdPlace]:
    keys = {"tool_use": "id", "tool_result": "tool_use_id"}
    kinds = [(block, str(block.get("type"))) for block in objects(turn.get("content"))]
    return [IdPlace(block, keys[kind], kind == "tool_use") for block, kind in kinds if kind in keys]


def in_chat(turn: Json) -> list[IdPlace]:
    calls = [IdPlace(call, "id", True) for call in objects(turn.get("tool_calls"))]
    return [IdPlace(turn, "tool_call_id", False), *calls]


def in_responses(item: Json) -> list[IdPlace]:
    return [IdPlace(item, "call_id", not str(item.get("type")).endswith("_output"))]
