"""The tools and messages of a Chat Completions request, as Messages."""

from collections.abc import Mapping, Sequence
from typing import Any

from shared import wire
from shared.dialects import MESSAGES
from shared.wire import MALFORMED, Json
from workers.pipeline.history.request import TURNS, Part, Request
from workers.pipeline.translate import custom_tools, echo
from workers.pipeline.translate.content import as_reminder, messages_block, system_prompt, together, tool_input
from workers.pipeline.translate.rules import Ineligible, Rules, blocks, located, reading, text

_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant", "tool": "tool"}
_MESSAGE_KEYS = {"role", "content", "tool_calls", "tool_call_id", "refusal", "cache_control", "reasoning_content"}


def convert(
    request: Request, turns: Sequence[Part | None], rules: Rules, kept: Mapping[int, Json], dropped: list[str]
) -> Request:
    states = echo.states(kept, MESSAGES)
    system: list[Part] = []
    messages: list[Part] = []
    results: list[Part] = []
    try:
        for index, turn in enumerate(turns):
            if not turn:
                continue
            role, message, left_out = turn.derive(_turn, rules, states.get(index))
            dropped += left_out
            if not message:
                continue
            if role == "tool":
                results.append(message)
                continue
            if results:
                messages.append(together(results))
                results = []
            if role != "system":
                messages.append(message)
            elif messages:
                # Where Messages allows a system turn depends on what follows it, which is not known yet.
                messages.append(message.derive(as_reminder))
            else:
                system.append(message)
    except (Ineligible, *MALFORMED) as fault:
        raise located(fault, f"messages[{index}]") from None
    if results:
        messages.append(together(results))
    if not messages:
        raise Ineligible("messages holds no user turn, which Messages requires")
    fields = {"model": TURNS}  # Only to keep the place of `model`, which is set later.
    if request.get("tools"):
        fields["tools"], left_out = request.fields["tools"].derive(_tools, rules)
        dropped += left_out
    if system:
        fields["system"] = system_prompt(system)
    return Request(MESSAGES, fields | {"messages": TURNS}, tuple(messages))


def _tools(tools: Part, rules: Rules) -> tuple[Part, tuple[str, ...]]:
    converted = []
    dropped = set()
    with reading("tools"):
        listed = list(tools.value)
    for index, tool in enumerate(listed):
        with reading(f"tools[{index}]"):
            function = _function(tool)
            schema: Json = {"type": "object", **(function.get("parameters") or {"properties": {}})}
            described = {"description": function["description"]} if function.get("description") else {}
            marker = rules.marker(tool) or rules.marker(function)
            converted.append({"name": text(function["name"]), **described, "input_schema": schema, **marker})
            unknown = function.keys() - {"name", "description", "parameters", "cache_control"}
            dropped |= {f"tools.{key}" for key in unknown if function[key]}
    return Part(converted), tuple(dropped)


def _function(holder: Json) -> Json:
    if holder.get("type") == "custom":
        custom = holder["custom"]
        grammar = (custom.get("format") or {}).get("grammar") or {}
        return {"name": custom["name"]} | custom_tools.as_function(custom.get("description"), grammar)
    if holder.get("type") not in ("function", None):
        raise Ineligible(f"has a {holder['type']} tool, which Messages cannot express")
    return dict(holder["function"])


def _turn(turn: Part, rules: Rules, state: str | None) -> tuple[str, Part | None, tuple[str, ...]]:
    message = turn.value
    if message["role"] == "function" or message.get("function_call") or message.get("audio"):
        raise Ineligible("holds audio or a legacy function call, which Messages cannot express")
    if not (role := _ROLES.get(message["role"])):
        raise TypeError
    parts = blocks(message.get("content") or message.get("refusal") or None)
    content = [block | rules.marker(part) for part in parts if (block := messages_block(part))]
    if role == "assistant":
        content += [_call(call) | rules.marker(call) for call in message.get("tool_calls") or ()]
    elif role == "tool":
        content = [_result(message, content)]
    elif role == "user":
        content = content or [{"type": "text", "text": "(empty)"}]
    dropped = tuple(f"messages.{key}" for key in message.keys() - _MESSAGE_KEYS if message[key])
    if not content:
        return role, None, dropped
    content[-1] |= rules.marker(message)
    if state and role == "assistant":
        content = _with_thinking(content, wire.loads(state))
    return role, Part({"role": "assistant" if role == "assistant" else "user", "content": content}), dropped


def _result(message: Json, content: list[Json]) -> Json:
    """Markers are not allowed inside a result, so they move onto it."""
    markers = [block.pop("cache_control") for block in content if "cache_control" in block]
    result: Json = {"type": "tool_result", "tool_use_id": text(message["tool_call_id"])}
    if content:
        result["content"] = content[0]["text"] if len(content) == 1 and "text" in content[0] else content
    return result | ({"cache_control": markers[-1]} if markers else {})


def _call(call: Json) -> Json:
    function = _function(call)
    is_custom = call.get("type") == "custom"
    arguments = custom_tools.wrapped(call["custom"]["input"]) if is_custom else tool_input(function.get("arguments"))
    return {"type": "tool_use", "id": text(call["id"]), "name": text(function["name"]), "input": arguments}


def _with_thinking(content: list[Json], layout: list[Any]) -> list[Json]:
    """The reply as the model wrote it. A layout holds thinking blocks, each text's length, and null for each call."""
    texts = [block for block in content if block["type"] == "text"]
    calls = [block for block in content if block["type"] == "tool_use"]
    said = "".join(block["text"] for block in texts)
    lengths = [slot for slot in layout if isinstance(slot, int)]
    if len(said) != sum(lengths) or len(calls) != layout.count(None) or len(texts) > 1:
        return [*(slot for slot in layout if isinstance(slot, dict)), *content]
    restored = []
    for slot in layout:
        if not isinstance(slot, int):
            restored.append(slot or calls.pop(0))
            continue
        piece = said[:slot]
        said = said[slot:]
        if piece.strip():
            restored.append(({"type": "text"} if said.strip() else texts[0]) | {"text": piece})
    return restored
