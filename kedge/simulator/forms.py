"""The fields, roles, parts and tools that each dialect has. A strict provider refuses all others."""

import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from kedge.simulator.rules import Rejected
from kedge.simulator.thinking import encrypted
from shared import wire
from shared.wire import Json, objects

ID_PREFIXES = {"message": "msg", "reasoning": "rs", "function_call": "fc", "custom_tool_call": "ctc"}
_COMMON = "model stream tools tool_choice temperature top_p metadata service_tier "
_OPENAI = "parallel_tool_calls stream_options store user safety_identifier prompt_cache_key prompt_cache_options "
_FIELDS = {
    "messages": _COMMON
    + "messages system max_tokens thinking output_config stop_sequences top_k cache_control context_management speed",
    "chat": _COMMON
    + _OPENAI
    + "messages max_tokens max_completion_tokens reasoning_effort response_format verbosity stop n seed",
    "responses": _COMMON
    + _OPENAI
    + "input instructions max_output_tokens reasoning text include truncation client_metadata previous_response_id",
}
_BLOCKS = ("text", "image", "document", "tool_use", "tool_result", "thinking", "redacted_thinking", "tool_reference")
_ITEMS = (*ID_PREFIXES, "function_call_output", "custom_tool_call_output", "additional_tools", "web_search_call")
_FEWEST_OUTPUT_TOKENS = 16
_LONGEST_ID = 64


class Tool(NamedTuple):
    name: str
    description: str
    schema: Json | None  # None for a tool that takes raw text.
    namespace: str = ""


def offered(dialect: str, body: Json) -> list[Tool]:
    """The tools that a reply may call, under the names that the provider was given."""
    tools = objects(body.get("tools"))
    if dialect == "messages":
        return [Tool(t["name"], t.get("description", ""), t["input_schema"]) for t in tools if "input_schema" in t]
    if dialect == "chat":
        return list(_functions([{"type": "function", **tool["function"]} for tool in tools]))
    tools += [tool for item in objects(body["input"]) for tool in objects(item.get("tools"))]
    return list(_functions(tools))


def _functions(tools: list[Json], namespace: str = "") -> Iterator[Tool]:
    for tool in tools:
        if tool["type"] == "namespace":
            yield from _functions(tool["tools"], tool["name"])
        elif tool["type"] in ("function", "custom"):
            yield Tool(tool["name"], tool.get("description", ""), tool.get("parameters"), namespace)


def check(dialect: str, body: Json) -> None:
    for name in body:
        _need(name in _FIELDS[dialect].split(), f"{name}: Extra inputs are not permitted")
    tools = offered(dialect, body)
    for tool in tools:
        _need(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", tool.name), f"tools: {tool.name} is not a valid name")
        _need(tool.schema is None or tool.schema.get("type") == "object", f"tools: {tool.name} must take an object")
    _need(len({(tool.namespace, tool.name) for tool in tools}) == len(tools), "tools: Tool names must be unique.")
    if dialect != "responses" and not body.get("tools"):
        for name in ("tool_choice", "parallel_tool_calls"):
            _need(name not in body, f"{name} is only allowed when 'tools' are specified.")
    _CHECKS[dialect](body)


def _need(condition: object, complaint: str) -> None:
    if not condition:
        raise Rejected(complaint)


def _among(value: Any, allowed: Collection[str], where: str) -> None:
    _need(value in allowed, f"{where}: {value!r} is not one of {', '.join(allowed)}")


def _messages(body: Json) -> None:
    choice = body.get("tool_choice", {})
    tools = {tool.get("name"): tool for tool in objects(body.get("tools"))}
    is_loaded = not tools or not all(tool.get("defer_loading") for tool in tools.values())
    _need(is_loaded, "tools: At least one tool must have defer_loading=false.")
    _need(choice.get("type") != "none" or len(choice) == 1, "tool_choice: none takes no other field")
    for index, turn in enumerate(body["messages"]):
        where = f"messages.{index}"
        _among(turn["role"], ("user", "assistant"), f"{where}.role")
        _need(turn["content"], f"{where}: all messages must have non-empty content")
        outer = objects(turn["content"])
        _need(not outer or "thinking" not in outer[-1]["type"], f"{where}: The final block cannot be `thinking`.")
        inner = [part for holder in outer for part in objects(holder.get("content"))]
        for block in outer + inner:
            _among(block["type"], _BLOCKS, f"{where}.content")
            _need(block["type"] != "tool_reference" or block["tool_name"] in tools, f"{where}: unknown tool reference")
            _need(block["type"] != "text" or block["text"].strip(), f"{where}: text must not be blank")
            _need(isinstance(block.get("input", {}), dict), f"{where}: tool_use.input must be an object")


def _chat(body: Json) -> None:
    _need(body.get("tools") != [], "tools: [] is too short")
    for index, turn in enumerate(body["messages"]):
        where = f"messages.{index}"
        _among(turn["role"], ("system", "user", "assistant", "tool"), f"{where}.role")
        for part in objects(turn.get("content")):
            _among(part["type"], ("text", "image_url", "file") if turn["role"] == "user" else ("text",), where)
        for call in objects(turn.get("tool_calls")):
            _need(_is_object(call["function"]["arguments"]), f"{where}: arguments must be a JSON object")


def _is_object(text: str) -> bool:
    try:
        return isinstance(wire.loads(text), dict)
    except ValueError:
        return False


def _responses(body: Json) -> None:
    limit = body.get("max_output_tokens") or _FEWEST_OUTPUT_TOKENS
    _need(limit >= _FEWEST_OUTPUT_TOKENS, f"max_output_tokens: Expected a value >= {_FEWEST_OUTPUT_TOKENS}")
    _need(len(body.get("prompt_cache_key") or "") <= _LONGEST_ID, "prompt_cache_key: string too long")
    _need("include_usage" not in (body.get("stream_options") or {}), "Unknown parameter: 'include_usage'")
    items = objects(body["input"])
    for index, item in enumerate(items):
        where = f"input.{index}"
        kind = item.get("type", "message")
        _among(kind, _ITEMS, f"{where}.type")
        prefix = ID_PREFIXES.get(kind, "")
        _need((item.get("id") or prefix).startswith(prefix), f"{where}.id: Expected an ID that begins with '{prefix}'")
        _need(all(len(item.get(key) or "") <= _LONGEST_ID for key in ("id", "call_id")), f"{where}: id too long")
        if kind == "reasoning":
            _reasoning(item, items[index + 1] if index + 1 < len(items) else {}, where)
            continue
        is_reply = item.get("role") == "assistant"
        allowed = ("output_text", "refusal") if is_reply else ("input_text", "input_image", "input_file")
        for part in objects(item.get("content") or item.get("output")):
            _among(part["type"], allowed, where)


def _reasoning(item: Json, following: Json, where: str) -> None:
    summary = "".join(part["text"] for part in item["summary"])
    _need(item.get("encrypted_content") == encrypted(summary), f"{where}: The encrypted content could not be verified.")
    _need(not item.get("content"), f"{where}.content: array too long")
    is_followed = following.get("role") == "assistant" or following.get("type", "").endswith(("_call", "reasoning"))
    _need(is_followed, f"{where}: 'reasoning' was provided without its required following item.")


_CHECKS = {"messages": _messages, "chat": _chat, "responses": _responses}
