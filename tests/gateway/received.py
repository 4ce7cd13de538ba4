"""Read a request that a provider received back into the steps of a `Talk`, with its results decoded."""

import json

from tests.compress.decoder import decode, read_json
from tests.compress.history import Source


def texts(content):
    return (content,) if isinstance(content, str) else tuple(part["text"] for part in content or ())


def _messages(body):
    yield "system", "".join(texts(body.get("system")))
    for turn in body["messages"]:
        content = turn["content"]
        for part in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            if part["type"] == "tool_use":
                yield "call", part["id"], part["name"], part["input"]
            elif part["type"] == "tool_result":
                yield "result", part["tool_use_id"], texts(part["content"])
            else:
                yield turn["role"], part["text"]


def _chat(body):
    for turn in body["messages"]:
        if turn["role"] == "tool":
            yield "result", turn["tool_call_id"], texts(turn["content"])
        else:
            yield from _said(turn)
        for call in turn.get("tool_calls", ()):
            yield "call", call["id"], call["function"]["name"], json.loads(call["function"]["arguments"])


def _responses(body):
    if body.get("instructions"):
        yield "system", body["instructions"]
    for item in body["input"]:
        if item.get("type") == "function_call":
            yield "call", item["call_id"], item["name"], json.loads(item["arguments"])
        elif item.get("type") == "function_call_output":
            yield "result", item["call_id"], texts(item["output"])
        else:
            yield from _said(item)


def _said(turn):
    role = "system" if turn["role"] == "developer" else turn["role"]
    return [(role, text) for text in texts(turn.get("content"))]


READERS = {"messages": _messages, "chat": _chat, "responses": _responses}


def meaning(parts):
    """JSON is compared by value, since its layout may change. A translation may join a result's parts."""
    text = "\n".join(parts)
    if not text.startswith("["):
        return text
    values = []
    while text.strip():
        value, end = read_json(text)
        values.append(value)
        text = text[end:]
    return values


def understood(dialect, body):
    """Every turn, as a model that follows the notes would take it. Call ids only pair results with their calls."""
    turns = []
    sources = []
    calls = {}
    for kind, *rest in READERS[dialect](body):
        if kind == "call":
            call_id, tool, arguments = rest
            calls[call_id] = Source("input", call_id, tool, arguments, ())
            sources.append(calls[call_id])
            turns.append((kind, tool, arguments))
        elif kind == "result":
            call_id, parts = rest
            call = calls[call_id]
            turns.append((kind, call.input, meaning(decode(part, call, sources) for part in parts)))
            sources.append(Source("result", call_id, call.tool, call.input, parts))
        else:
            turns.append((kind, *rest))
    return turns


def result_sizes(dialect, body):
    return [sum(map(len, turn[2])) for turn in READERS[dialect](body) if turn[0] == "result"]
