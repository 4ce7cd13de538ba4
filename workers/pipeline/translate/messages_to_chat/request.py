"""The system prompt, tools and turns of a Messages request, as Chat Completions."""

from collections.abc import Iterator, Mapping, Sequence

from shared import wire
from shared.dialects import CHAT, RESPONSES
from shared.wire import MALFORMED, Json
from workers.pipeline.fit.turns import reminder
from workers.pipeline.history.request import TURNS, Part, Request
from workers.pipeline.translate import beforehand, echo
from workers.pipeline.translate.rules import Ineligible, Rules, blocks, located, reading, text

_TOOL_KEYS = {"type", "name", "description", "input_schema", "cache_control"}
_TOOL_CHANGES = {"tool_reference": "now", "tool_addition": "now", "tool_removal": "no longer"}


_Turn = tuple[tuple[Part, ...], tuple[Part, ...], bool, tuple[str, ...]]
"""Its tool messages, its other message if any, whether that calls tools, and the names of what was dropped."""


def convert(
    request: Request, turns: Sequence[Part | None], rules: Rules, kept: Mapping[int, Json], dropped: list[str]
) -> Request:
    messages: list[Part] = []
    if system := request.fields.get("system"):
        with reading("system"):
            messages += system.derive(_system, rules)
    states = echo.states(kept, rules.target)
    held: tuple[Part, ...] = ()  # Nothing may come between calls and their results, which can span turns.
    calling = False
    try:
        for index, turn in enumerate(turns):
            if not turn:
                continue
            results, rest, calls, left_out = turn.derive(_turn, rules, states.get(index))
            if results:
                messages += results
                held += rest
                calling = False
            elif calling and turn.value["role"] == "assistant":
                messages[-1] = messages[-1].derive(_joined, rest, rules)
            else:
                messages += held + rest
                held = ()
                calling = calls
            dropped += left_out
    except (Ineligible, *MALFORMED) as fault:
        raise located(fault, f"messages[{index}]") from None
    fields = {"model": TURNS, "messages": TURNS}  # Only to keep the place of `model`, which is set later.
    if request.get("tools"):
        fields["tools"], left_out = request.fields["tools"].derive(_tools, rules)
        dropped += left_out
    return Request(CHAT, fields, (*messages, *held))


def _tools(tools: Part, rules: Rules) -> tuple[Part, tuple[str, ...]]:
    beforehand.refuse_server_tools(tools.value)
    converted = []
    taken = _TOOL_KEYS | {"strict"} if rules.target is RESPONSES else _TOOL_KEYS
    with reading("tools"):
        for tool in tools.value:
            function = {"name": text(tool["name"]), "description": tool.get("description") or ""}
            function["parameters"] = tool["input_schema"]
            if tool.get("strict") and "strict" in taken:
                function["strict"] = True
            converted.append({"type": "function", "function": function} | rules.marker(tool))
    return Part(converted), tuple({f"tools.{key}" for tool in tools.value for key in tool.keys() - taken if tool[key]})


def _system(system: Part, rules: Rules) -> tuple[Part, ...]:
    parts = _parts(blocks(system.value), rules)
    return (Part({"role": "system", "content": _content(parts, rules)}),) if parts else ()


def _turn(turn: Part, rules: Rules, state: str | None) -> _Turn:
    role = turn.value["role"]
    content = blocks(turn.value["content"])
    dropped = tuple(f"messages.{key}" for key, value in turn.value.items() if value and key not in ("role", "content"))
    if role == "assistant":
        message = _assistant(content, rules, wire.loads(state) if state else {})
        calls = "tool_calls" in message
        return ((), (Part(message),) if calls or message["content"] else (), calls, dropped)
    if role not in ("user", "system"):
        raise TypeError
    results = []
    parts = []
    for block in content:
        if block["type"] == "tool_result":
            result, media = _result(block, rules)
            results.append(Part(result))
            parts += media
        else:
            parts += _parts([block], rules)
    if role == "system" and not rules.takes_system_turns:
        role = "user"
        parts = [reminder(part) for part in parts]
    speaks = parts or (turn.value["role"] == "user" and not results)
    rest = (Part({"role": role, "content": _content(parts, rules)}),) if speaks else ()
    return (tuple(results), rest, False, dropped)


def _assistant(content: list[Json], rules: Rules, state: Json) -> Json:
    parts = _parts([block for block in content if block["type"] not in ("tool_use", *echo.THINKING)], rules)
    message: Json = {"role": "assistant", "content": _content(parts, rules) if parts else None}
    for field in rules.echoed_fields:
        own = echo.signature(rules.provider, field)
        if reasoning := "".join(block["thinking"] for block in content if block.get("signature") == own):
            message[field] = reasoning
    message |= state.get("turn", {})
    calls = []
    for index, block in enumerate(block for block in content if block["type"] == "tool_use"):
        function = {"name": text(block["name"]), "arguments": wire.dumps_text(block["input"])}
        call = {"id": text(block["id"]), "type": "function", "function": function}
        calls.append(call | state.get("calls", {}).get(str(index), {}) | rules.marker(block))
    return message | {"tool_calls": calls} if calls else message


def _joined(first: Part, rest: tuple[Part, ...], rules: Rules) -> Part:
    """Messages reads neighbouring assistant turns as one."""
    messages = [first.value, *(part.value for part in rest)]
    parts = [part for message in messages for part in blocks(message["content"])]
    calls = [call for message in messages for call in message.get("tool_calls", ())]
    return Part(first.value | {"content": _content(parts, rules) if parts else None, "tool_calls": calls})


def _result(block: Json, rules: Rules) -> tuple[Json, list[Json]]:
    """A tool message holds only text, so its media follow in a user's, unless it is on its way to Responses."""
    call_id = text(block["tool_use_id"])
    parts = _parts(blocks(block.get("content")), rules)
    media = [] if rules.target is RESPONSES else [part for part in parts if part["type"] != "text"]
    said = [part for part in parts if part["type"] == "text" or not media]
    if media:
        said.append(_text("The attachments follow in the next user message."))
        media.insert(0, _text(f"Attachments from tool call {call_id}:"))
    said = said or [_text("(empty)")]
    if block.get("is_error") or block.get("status") == "failed":
        first = said[0]
        said[:1] = [first | {"text": f"Error: {first['text']}"}] if "text" in first else [_text("Error:"), first]
    (media or said)[-1] |= rules.marker(block)
    return {"role": "tool", "tool_call_id": call_id, "content": _content(said, rules)}, media


def _content(parts: list[Json], rules: Rules) -> str | list[Json]:
    """A string is what every server takes, but a marker needs a part to sit on."""
    if parts and (rules.takes_markers or any(part["type"] != "text" for part in parts)):
        return parts
    return "\n\n".join(part["text"] for part in parts)


def _text(said: str) -> Json:
    return {"type": "text", "text": text(said)}


def _parts(content: list[Json], rules: Rules) -> list[Json]:
    parts: list[Json] = []
    for block in content:
        if made := [part for part in _block(block, rules) if part.get("text") != ""]:
            parts += [*made[:-1], made[-1] | rules.marker(block)]
    return parts


def _block(block: Json, rules: Rules) -> Iterator[Json]:
    kind = block["type"]
    if kind == "text":
        yield _text(block["text"])
    elif kind == "image":
        yield {"type": "image_url", "image_url": {"url": _url(block["source"], "base64", "url")}}
    elif kind == "document":
        yield from _document(block, rules)
    elif kind == "search_result":
        yield _text(f"{block['title']}\n{block['source']}")
        yield from _parts(block["content"], rules)
    elif kind in _TOOL_CHANGES and (name := block.get("tool_name") or block["tool"].get("name")):
        yield _text(f"The tool {name} is {_TOOL_CHANGES[kind]} available.")
    elif kind != "fallback":
        raise Ineligible(f"holds a {kind} block, which Chat Completions cannot express")


def _document(block: Json, rules: Rules) -> Iterator[Json]:
    source = block["source"]
    yield from (_text(block[key]) for key in ("title", "context") if block.get(key))
    if source["type"] == "text":
        yield _text(source["data"])
    elif source["type"] == "content":
        yield from _parts(blocks(source["content"]), rules)
    elif source["type"] == "url" and rules.target is RESPONSES:
        yield {"type": "file", "file": {"file_url": source["url"]}}
    else:
        yield {"type": "file", "file": {"filename": "document.pdf", "file_data": _url(source, "base64")}}


def _url(source: Json, *kinds: str) -> str:
    if source["type"] not in kinds:
        raise Ineligible(f"holds media with a {source['type']} source, which Chat Completions cannot express")
    return text(source["url"]) if source["type"] == "url" else f"data:{source['media_type']};base64,{source['data']}"
