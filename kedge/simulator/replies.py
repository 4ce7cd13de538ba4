"""A scripted reply, written out in each dialect: whole, and as the events of a stream."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

from kedge.simulator.forms import ID_PREFIXES
from kedge.simulator.model import Admission
from kedge.simulator.prompt import count_tokens
from kedge.simulator.thinking import encrypted
from shared import wire
from shared.wire import Json

DELTA_CHARACTERS = 16
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}
_serial = count(1)


@dataclass
class ToolCall:
    name: str
    input: Json | str  # Text makes it a custom tool call on Responses.
    id: str = ""  # By default a new one each time it is served.
    namespace: str = ""  # On Responses.

    @property
    def arguments(self) -> str:
        return self.input if isinstance(self.input, str) else wire.dumps_text(self.input)


@dataclass
class Reply:
    text: str = ""
    calls: Sequence[ToolCall] = ()
    thinking: str = ""
    status: int = 200
    message: str = ""  # An error's text.
    headers: Mapping[str, str] = field(default_factory=dict)
    delay: float = 0.0  # Seconds before the reply begins.
    pause: float = 0.0  # Seconds after the first delta.
    cut_after: int | None = None  # Drop the connection after this many events.
    error_after: int | None = None  # Send an error event after this many. Unstreamed, it is a 529.
    endless: bool = False  # Repeat the first delta until the client leaves.
    code: str | None = None  # An OpenAI error's code.

    @property
    def tokens(self) -> int:
        return sum(map(count_tokens, [self.thinking, self.text, *(call.name + call.arguments for call in self.calls)]))


def new_id(prefix: str) -> str:
    return f"{prefix}_sim{next(_serial):09}"


def error(dialect: str, reply: Reply) -> Json:
    kind = _ERROR_TYPES.get(reply.status, "invalid_request_error" if reply.status < 500 else "api_error")
    detail = {"type": kind, "message": reply.message or f"Simulated {kind}."}
    if dialect == "messages":
        return {"type": "error", "error": detail}
    return {"error": {**detail, "param": None, "code": reply.code}}


def error_event(dialect: str, reply: Reply, sequence: int) -> Json:
    body = error(dialect, reply)
    if dialect != "responses":
        return body
    return {**body["error"], "type": "error", "code": reply.code or "server_error", "sequence_number": sequence}


def _pieces(text: str) -> list[str]:
    return [text[i : i + DELTA_CHARACTERS] for i in range(0, len(text), DELTA_CHARACTERS)]


def message(body: Json, reply: Reply, admission: Admission, ping: bool) -> Json:
    content: list[Json] = []
    if reply.thinking:
        signature = admission.signer.sign(reply.thinking)
        content.append({"type": "thinking", "thinking": reply.thinking, "signature": signature})
    if reply.text:
        content.append({"type": "text", "text": reply.text})
    for call in reply.calls:
        arguments = {"input": call.input} if isinstance(call.input, str) else call.input
        content.append({"type": "tool_use", "id": call.id or new_id("toolu"), "name": call.name, "input": arguments})
    bill = admission.bill
    usage = {
        "input_tokens": bill.fresh,
        "cache_read_input_tokens": bill.read,
        "cache_creation_input_tokens": bill.written,
        "cache_creation": {"ephemeral_5m_input_tokens": bill.write_5m, "ephemeral_1h_input_tokens": bill.write_1h},
        "output_tokens": reply.tokens,
    }
    stop = "max_tokens" if ping else "tool_use" if reply.calls else "end_turn"
    whole: Json = {"id": new_id("msg"), "type": "message", "role": "assistant", "model": body["model"]}
    if admission.dropped:
        drop = {"type": "thinking_dropped", "reason": "prefix_binding_mismatch"}
        whole["input_transformations"] = [{**drop, "path": path} for path in admission.dropped]
    return {**whole, "content": content, "stop_reason": stop, "stop_sequence": None, "usage": usage}


def message_events(body: Json, whole: Json) -> Iterator[Json]:
    usage = whole["usage"]
    start: Json = {**whole, "content": [], "stop_reason": None, "usage": {**usage, "output_tokens": 1}}
    yield {"type": "message_start", "message": start}
    for index, block in enumerate(whole["content"]):
        kind = block["type"]
        if kind == "tool_use":
            empty = {**block, "input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": p} for p in _pieces(wire.dumps_text(block["input"]))]
        else:
            empty = {**dict.fromkeys(block, ""), "type": kind}
            deltas = [{"type": f"{kind}_delta", kind: piece} for piece in _pieces(block[kind])]
        if kind == "thinking":
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": stop, "usage": {k: v for k, v in usage.items() if k != "cache_creation"}}
    yield {"type": "message_stop"}


def completion(body: Json, reply: Reply, admission: Admission, ping: bool) -> Json:
    said: Json = {"role": "assistant", "content": reply.text or (None if reply.calls else "")}
    if reply.thinking:
        said["reasoning_content"] = reply.thinking
    if reply.calls:
        said["tool_calls"] = [
            {"id": c.id or new_id("call"), "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
            for c in reply.calls
        ]
    finish = "length" if ping else "tool_calls" if reply.calls else "stop"
    whole = {"id": new_id("chatcmpl"), "object": "chat.completion", "created": 0, "model": body["model"]}
    choice = {"index": 0, "message": said, "finish_reason": finish}
    return {**whole, "choices": [choice], "usage": _openai_usage("prompt", "completion", reply, admission)}


def _openai_usage(sent: str, received: str, reply: Reply, admission: Admission) -> Json:
    bill = admission.bill
    details: Json = {"cached_tokens": bill.read, "cache_write_tokens": bill.written}
    if sent == "input" and bill.written:
        details["cache_write_tokens_details"] = {"ttl_30m_tokens": bill.write_5m, "ttl_12h_tokens": bill.write_1h}
    return {
        f"{sent}_tokens": bill.total,
        f"{sent}_tokens_details": details,
        f"{received}_tokens": reply.tokens,
        f"{received}_tokens_details": {"reasoning_tokens": count_tokens(reply.thinking)},
        "total_tokens": bill.total + reply.tokens,
    }


def completion_events(body: Json, whole: Json) -> Iterator[Json]:
    head = {"id": whole["id"], "object": "chat.completion.chunk", "created": 0, "model": whole["model"]}
    choice = whole["choices"][0]
    deltas: list[Json] = [{"role": "assistant", "content": ""}]
    for name in ("reasoning_content", "content"):
        deltas += [{name: piece} for piece in _pieces(choice["message"].get(name) or "")]
    for index, call in enumerate(choice["message"].get("tool_calls", ())):
        pieces = [{"function": {"arguments": piece}} for piece in _pieces(call["function"]["arguments"])]
        opening = {**call, "function": {**call["function"], "arguments": ""}}
        deltas += [{"tool_calls": [{"index": index, **piece}]} for piece in (opening, *pieces)]
    yield from ({**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas)
    yield {**head, "choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    if (body.get("stream_options") or {}).get("include_usage"):
        yield {**head, "choices": [], "usage": whole["usage"]}


def response(body: Json, reply: Reply, admission: Admission, ping: bool) -> Json:
    output: list[Json] = []
    if reply.thinking:
        summary = [{"type": "summary_text", "text": reply.thinking}]
        sealed = encrypted(reply.thinking)
        output.append({"type": "reasoning", "id": new_id("rs"), "summary": summary, "encrypted_content": sealed})
    if reply.text:
        said = {"role": "assistant", "content": [{"type": "output_text", "text": reply.text, "annotations": []}]}
        phase = "commentary" if reply.calls else "final_answer"
        output.append({"type": "message", "id": new_id("msg"), "status": "completed", "phase": phase, **said})
    for call in reply.calls:
        kind, name = ("custom_tool_call", "input") if isinstance(call.input, str) else ("function_call", "arguments")
        item = {"type": kind, "id": new_id(ID_PREFIXES[kind]), "status": "completed", "name": call.name}
        item |= {"namespace": call.namespace} if call.namespace else {}
        output.append({**item, "call_id": call.id or new_id("call"), name: call.arguments})
    whole = {"id": new_id("resp"), "object": "response", "created_at": 0, "model": body["model"], "status": "completed"}
    settings: Json = {"parallel_tool_calls": True, "tool_choice": body.get("tool_choice") or "auto", "tools": []}
    return {**whole, **settings, "output": output, "usage": _openai_usage("input", "output", reply, admission)}


def response_events(body: Json, whole: Json) -> Iterator[Json]:
    start: Json = {"response": {**whole, "status": "in_progress", "output": [], "usage": None}}
    events: list[tuple[str, Json]] = [("created", start), ("in_progress", start)]
    for index, item in enumerate(whole["output"]):
        events += [(name, {"output_index": index, **fields}) for name, fields in _item_events(item)]
    events.append(("completed", {"response": whole}))
    return ({"type": f"response.{name}", "sequence_number": n, **fields} for n, (name, fields) in enumerate(events))


# By item type: the field that is streamed, the name of its events, and that of its parts' events if it has parts.
_STREAMED = {
    "message": ("content", "output_text", "content_part"),
    "reasoning": ("summary", "reasoning_summary_text", "reasoning_summary_part"),
    "function_call": ("arguments", "function_call_arguments", ""),
    "custom_tool_call": ("input", "custom_tool_call_input", ""),
}


def _item_events(item: Json) -> Iterator[tuple[str, Json]]:
    name, event, part_event = _STREAMED[item["type"]]
    at: Json = {"item_id": item["id"]}
    begun = {**item, name: [] if part_event else "", "status": "in_progress"}
    if "encrypted_content" in item:  # It is whole only once the item is done.
        begun["encrypted_content"] = item["encrypted_content"][:8]
    yield "output_item.added", {"item": begun}
    if part_event:
        part = item[name][0]
        at[f"{name}_index"] = 0
        yield f"{part_event}.added", {**at, "part": {**part, "text": ""}}
        yield from ((f"{event}.delta", {**at, "delta": piece, "logprobs": []}) for piece in _pieces(part["text"]))
        yield f"{event}.done", {**at, "text": part["text"], "logprobs": []}
        yield f"{part_event}.done", {**at, "part": part}
    else:
        yield from ((f"{event}.delta", {**at, "delta": piece}) for piece in _pieces(item[name]))
        yield f"{event}.done", {**at, name: item[name]}
    yield "output_item.done", {"item": item}


WHOLE = {"messages": message, "chat": completion, "responses": response}
EVENTS = {"messages": message_events, "chat": completion_events, "responses": response_events}
