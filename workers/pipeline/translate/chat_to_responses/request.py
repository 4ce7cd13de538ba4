"""The tools and messages of a Chat Completions request, as Responses."""

from typing import Any, NamedTuple

from shared import wire
from shared.dialects import RESPONSES
from shared.wire import MALFORMED, Json
from workers.pipeline.history.request import TURNS, Part, Request
from workers.pipeline.translate import echo
from workers.pipeline.translate.chat_to_responses import layout
from workers.pipeline.translate.chat_to_responses.settings import flattened
from workers.pipeline.translate.rules import Ineligible, blocks, located, reading, text
from workers.pipeline.translate.translator import Kept, Turns

_ROLES = {"system": "developer", "developer": "developer", "user": "user"}
_MARKER = "prompt_cache_breakpoint"


class _Turn(NamedTuple):
    items: tuple[Part, ...]
    custom_calls: tuple[str, ...] = ()
    answers: str = ""
    dropped: tuple[str, ...] = ()


def convert(request: Request, turns: Turns, kept: Kept, dropped: list[str]) -> Request:
    states = echo.states(kept, RESPONSES)
    items: list[Part] = []
    custom_calls: set[str] = set()
    try:
        for index, turn in enumerate(turns):
            if not turn:
                continue
            made = turn.derive(_turn, states.get(index))
            custom_calls.update(made.custom_calls)
            items += [made.items[0].derive(_custom_result)] if made.answers in custom_calls else made.items
            dropped += made.dropped
    except (Ineligible, *MALFORMED) as fault:
        raise located(fault, f"messages[{index}]") from None
    fields = {"model": TURNS}  # Only to keep the place of `model`, which is set later.
    if request.get("tools"):
        with reading("tools"):
            fields["tools"] = request.fields["tools"].derive(_tools)
    return Request(RESPONSES, fields | {"input": TURNS}, tuple(items))


def _tools(tools: Part) -> Part:
    converted = []
    for tool in map(flattened, tools.value):
        if tool["type"] == "function":
            tool["parameters"] = tool.get("parameters") or {"type": "object", "properties": {}}
            tool["strict"] = bool(tool.get("strict"))  # Left out, it would mean strict.
        elif tool["type"] != "custom":
            raise Ineligible(f"holds a {tool['type']} tool, which Responses cannot express")
        elif tool.get("format"):
            tool["format"] = flattened(tool["format"])
        converted.append(tool | {"name": text(tool["name"])})
    return Part(converted)


def _turn(turn: Part, state: str | None) -> _Turn:
    message = turn.value | wire.loads(state)["turn"] if state else turn.value
    role = message["role"]
    if role == "function" or message.get("function_call") or message.get("audio"):
        raise Ineligible("holds audio or a legacy function call, which Responses cannot express")
    dropped = ("messages.name",) if message.get("name") else ()
    if role == "assistant":
        calls = [_call(call) for call in message.get("tool_calls") or ()]
        parts = blocks(message.get("content") or message.get("refusal") or None)
        said = layout.BETWEEN_TEXTS.join(part[part["type"]] for part in parts)
        items = layout.restore(message.get(layout.FIELD, []), said, calls)
        custom_calls = tuple(call["call_id"] for call in calls if call["type"] == "custom_tool_call")
        return _Turn(tuple(map(Part, items)), custom_calls, dropped=dropped)
    content = message.get("content") or ""
    if role == "tool":
        call_id = text(message["tool_call_id"])
        output = content if isinstance(content, str) else _parts(content)
        return _Turn((Part({"type": "function_call_output", "call_id": call_id, "output": output}),), answers=call_id)
    return _Turn((Part({"type": "message", "role": _ROLES[role], "content": _parts(content)}),), dropped=dropped)


def _custom_result(result: Part) -> Part:
    return Part(result.value | {"type": "custom_tool_call_output"})


def _call(call: Json) -> Json:
    given = flattened(call)
    named = {"call_id": text(call["id"]), "name": text(given["name"])}
    if given["type"] == "custom":
        return {"type": "custom_tool_call", **named, "input": text(given["input"])}
    arguments = given.get("arguments") or "{}"
    arguments = arguments if isinstance(arguments, str) else wire.dumps_text(arguments)
    return {"type": "function_call", **named, "arguments": arguments}


def _parts(content: Any) -> list[Json]:
    return [_part(part) | ({_MARKER: part[_MARKER]} if part.get(_MARKER) else {}) for part in blocks(content)]


def _part(part: Json) -> Json:
    kind = part["type"]
    if kind == "text":
        return {"type": "input_text", "text": text(part["text"])}
    if kind == "image_url":
        image = {"url": part[kind]} if isinstance(part[kind], str) else part[kind]
        return {"type": "input_image", "image_url": text(image["url"]), "detail": image.get("detail") or "auto"}
    if kind == "file":
        return {"type": "input_file", **part["file"]}
    raise Ineligible(f"holds a {kind} part, which Responses cannot express")
