"""What a Responses model needs back of its reply, beyond the text and calls that a client echoes.

A layout has a slot for each item: reasoning whole, a message's id, phase and length, and a call's id.
"""

from shared.wire import Json, objects

FIELD = "kedge_layout"  # Where it rides on a Chat message, on its way to the target.
BETWEEN_TEXTS = "\n\n"
_TEXT_FIELDS = {"output_text": "text", "refusal": "refusal"}


def text_of(message: Json) -> str:
    parts = objects(message.get("content"))
    return "".join(part[_TEXT_FIELDS[part["type"]]] for part in parts if part["type"] in _TEXT_FIELDS)


def of(output: list[Json]) -> list[Json]:
    """Empty where the echo says it all."""
    slots: list[Json] = []
    for item in output:
        if item["type"] == "reasoning" and item.get("encrypted_content"):
            slots.append({"summary": []} | _only(item, "type", "id", "summary", "encrypted_content"))
        elif item["type"] == "reasoning" and item.get("content"):  # An open model's, in plain text.
            slots.append({"summary": []} | _only(item, "type", "id", "summary", "content"))
        elif item["type"] == "message":
            slots.append(_only(item, "type", "id", "phase") | {"length": len(text_of(item).strip())})
        elif item["type"] in ("function_call", "custom_tool_call"):
            slots.append(_only(item, "type", "id"))
    return slots if any(slot["type"] == "reasoning" or "phase" in slot for slot in slots) else []


def restore(layout: list[Json], said: str, calls: list[Json]) -> list[Json]:
    """The reply's items in their order. Whatever the client has changed, all of its text and calls are there."""
    items = []
    calls = list(calls)
    texts_left = sum(slot["type"] == "message" for slot in layout)
    for slot in layout:
        if slot["type"] == "reasoning":
            items.append(slot)
        elif slot["type"] == "message":
            texts_left -= 1
            piece = said.lstrip()[: slot["length"]] if texts_left else said
            said = said.lstrip()[slot["length"] :].lstrip() if texts_left else ""
            items += [_message(piece) | _only(slot, "id", "phase")] if piece else []
        elif calls and calls[0]["type"] == slot["type"]:
            items.append(calls.pop(0) | slot)
    items += [_message(said), *calls] if said else calls
    while items and items[-1]["type"] == "reasoning":  # OpenAI refuses reasoning that nothing follows.
        items.pop()
    return items


def _message(said: str) -> Json:
    return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": said}]}


def _only(item: Json, *names: str) -> Json:
    return {name: item[name] for name in names if item.get(name) is not None}
