"""One item of a Responses history, as a message of its own."""

from typing import Any, Literal, NamedTuple

from shared import wire
from shared.wire import Json
from workers.pipeline.history.request import Part
from workers.pipeline.translate import custom_tools, echo
from workers.pipeline.translate.content import messages_block, tool_input
from workers.pipeline.translate.responses_to_messages.tools import SEARCH, flat_name
from workers.pipeline.translate.rules import Ineligible, Rules, blocks, text

Kind = Literal["system", "user", "thinking", "assistant", "result", "update"]

_KINDS: dict[str, Kind] = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_CALLS = ("function_call", "custom_tool_call", "tool_search_call")
_RESULTS = ("function_call_output", "custom_tool_call_output", "tool_search_output")
_CIPHERTEXT = "gAAAA"  # How OpenAI's begins.


class Item(NamedTuple):
    kind: Kind
    message: Part
    call_id: str = ""  # Of the call that it makes or answers.


def read(part: Part, rules: Rules) -> Item | None:
    """None where the target gets nothing of it."""
    item = part.value
    kind = item.get("type") or ("message" if "role" in item else "item_reference")
    if kind == "message":
        return _message(_KINDS[item["role"]], _content(item["content"]))
    if kind == "reasoning":
        thinking = echo.unseal(item.get("encrypted_content"), rules.provider, rules.target)
        return _item("thinking", [thinking]) if thinking else None
    if kind == "configuration_update":
        return _item("update", [])
    if kind == "additional_tools" or (kind.startswith(SEARCH) and item.get("execution") == "server"):
        return None
    if kind in _CALLS:
        return _item("assistant", [_call(item)], item["call_id"])
    if kind in _RESULTS:
        return _item("result", [_result(item, rules)], item["call_id"])
    if kind == "agent_message":
        author = _content(f"From agent {item['author']}:") if item.get("author") else []
        return _message("user", author + _content(item["content"]))
    if kind == "web_search_call":  # Another model made it, before the user switched.
        return _message("assistant", _content(f"[Searched the web: {wire.dumps_text(item.get('action') or {})}]"))
    raise Ineligible(f"has the type {kind}, which only a provider that speaks Responses can read")


def _item(kind: Kind, content: list[Json], call_id: str = "") -> Item:
    role = {"thinking": "assistant", "result": "user"}.get(kind, kind)
    return Item(kind, Part({"role": role, "content": content}), call_id)


def _message(kind: Kind, content: list[Json]) -> Item | None:
    if not content and kind == "user":
        content = _content("(empty)")
    return _item(kind, content) if content else None


def _call(item: Json) -> Json:
    is_custom = item["type"] == "custom_tool_call"
    arguments = custom_tools.wrapped(item["input"]) if is_custom else tool_input(item.get("arguments"))
    name = SEARCH if item["type"] == "tool_search_call" else flat_name(item.get("namespace"), item["name"])
    return {"type": "tool_use", "id": text(item["call_id"]), "name": name, "input": arguments}


def _result(item: Json, rules: Rules) -> Json:
    content = _found(item["tools"], rules) if item["type"] == "tool_search_output" else _content(item["output"])
    result: Json = {"type": "tool_result", "tool_use_id": text(item["call_id"])}
    if content:
        result["content"] = content[0]["text"] if len(content) == 1 and "text" in content[0] else content
    return result


def _found(tools: list[Json], rules: Rules) -> list[Json]:
    names = []
    for tool in tools:
        namespace = tool["name"] if tool["type"] == "namespace" else None
        names += [flat_name(namespace, member["name"]) for member in tool.get("tools", [tool]) if "name" in member]
    if names and rules.defers_tools:
        return [{"type": "tool_reference", "tool_name": name} for name in names]
    return _content(f"These tools are now available: {', '.join(names)}." if names else "No tools were found.")


def _content(content: Any) -> list[Json]:
    return [block for part in blocks(content) if (block := _block(part))]


def _block(part: Json) -> Json | None:
    kind = part["type"]
    if part.get("file_id"):
        raise Ineligible("names a file_id, which only the provider that holds the file can read")
    if kind in ("input_text", "output_text"):
        part = {"type": "text", "text": part["text"]}
    elif kind == "encrypted_content":  # An agent's task. Only OpenAI's models encrypt it.
        if text(part[kind]).startswith(_CIPHERTEXT):
            raise Ineligible("holds encrypted_content, which only the provider that wrote it can read")
        part = {"type": "text", "text": part[kind]}
    elif kind == "input_image":
        part = {"type": "image_url", "image_url": part["image_url"]}
    elif kind == "input_file" and part.get("file_url"):
        return {"type": "document", "source": {"type": "url", "url": part["file_url"]}}
    elif kind == "input_file":
        part = {"type": "file", "file": part}
    return messages_block(part)
