"""The blocks of one turn, tool list or system prompt, in any dialect: the unit of identity and of caching."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from msgspec import Struct
from xxhash import xxh3_128_digest as digest

from shared import wire
from shared.dialects import Dialect
from shared.dialects.errors import Refusal
from shared.recent import one_copy
from shared.wire import Json
from workers.pipeline.history.request import Part

Kind = Literal["tool", "content", "call", "result"]

MARKER_FIELDS = ("cache_control", "prompt_cache_breakpoint")
NESTED_FIELDS = ("content", "output", "source", "tool_calls", "tools", "function")  # Where markers sit further down.
UNMARKABLE_TYPES = ("mcp_tool_listing", "fallback")
ATTRIBUTION = "x-anthropic-billing-header"
TEXT_TYPES = ("text", "input_text", "output_text")
THINKING_TYPES = ("thinking", "redacted_thinking", "reasoning")
MEDIA_TYPES = ("image", "image_url", "input_image", "input_audio", "document", "file", "input_file")
SYSTEM_ROLES = ("system", "developer")
BYTES_PER_TOKEN = 4
MEDIA_TOKENS = 1500
PRINT_BYTES = 4
_KINDS: dict[str, Kind] = {"tool_use": "call", "tool_result": "result"}


@dataclass(slots=True, eq=False)
class Block:
    kind: Kind
    role: str
    part: Part
    digest: bytes  # Blind to markers, key order, and a string in place of one text block.
    tokens: int  # An estimate.
    index: int | None  # In the turn's content; None where the block is the whole turn.
    markable: bool
    markers: tuple[Any, ...]  # The client's, on or in it.
    positions: int = 1  # With the thinking before it, which the provider counts when it looks back.
    call_id: str = ""


class Turn(Struct, frozen=True):
    role: str
    blocks: tuple[Block, ...]
    tools: tuple[Block, ...] = ()  # Those that it declares.
    thinks: bool = False
    print: bytes = bytes(PRINT_BYTES)  # Enough of a digest to say which turn changed.


def as_list(content: Any, text_type: str = "text") -> list[Json]:
    if isinstance(content, str):
        return [{"type": text_type, "text": content}]
    if content is None:
        return []
    if isinstance(content, list) and all(isinstance(item, dict) for item in content):
        return content
    raise Refusal(400, "content must be a string or a list of objects.")


def read_tools(part: Part) -> tuple[Block, ...]:
    if part.value is not None and not (isinstance(part.value, list) and all(isinstance(t, dict) for t in part.value)):
        raise Refusal(400, "tools must be a list of objects.")
    return tuple(_tool(index, tool) for index, tool in enumerate(part.value or ()))


def read_system(part: Part) -> Turn:
    return _turn("system", _content("system", part.value, Part(None)))


def read_input(part: Part) -> Turn:
    """Responses' `input`, where it is one string."""
    return _turn("user", _content("user", part.value, Part(None)))


def read_turn(part: Part, dialect: Dialect) -> Turn:
    turn = part.value
    if not isinstance(turn, dict):
        raise Refusal(400, "must be an object.")
    kind = turn.get("type") or "message"
    role = turn.get("role")
    if dialect.has_items and kind != "message":
        return _item(str(kind), part)
    if not isinstance(role, str):
        if dialect.has_items and "id" in turn:
            return _item("item_reference", part)
        raise Refusal(400, "role must be a string.")
    role = one_copy(role)
    if role == "tool":
        as_list(turn.get("content"))
        return _turn(role, [_whole("result", role, part)])
    content = as_list(turn.get("content"))
    blocks = _content(role, content, part)
    for position, call in enumerate(as_list(turn.get("tool_calls"))):
        blocks.append(_block("call", role, part.inner(call, _in_tool_calls, position), None))
    if turn.get("clear_at") not in (None, "never"):  # It leaves the prompt again, and takes no marker.
        for block in blocks:
            block.markable = False
    if blocks:
        blocks[-1].markers += tuple(turn[name] for name in MARKER_FIELDS if turn.get(name))
    return _turn(role, blocks, thinks=any(block.get("type") in THINKING_TYPES for block in content))


def mentions_marker(part: Part) -> bool:
    """A quick test that may say yes in error."""
    raw = part.raw
    return b"cache_control" in raw or b"prompt_cache_breakpoint" in raw


def tool_name(part: Part) -> str:
    tool = part.value
    kind = tool.get("type")
    inner = tool.get(kind) if isinstance(kind, str) else None
    name = str((inner if isinstance(inner, dict) else tool).get("name") or kind)
    return name[:64].encode(errors="replace").decode()  # Half an emoji cannot be stored.


def call_id(block: Json) -> str:
    """Of a call, or of the call that a result answers."""
    return str(block.get("tool_use_id") or block.get("tool_call_id") or block.get("call_id") or block.get("id"))


def result_field(result: Json) -> str:
    return "output" if "output" in result else "content"


def _item(kind: str, item: Part) -> Turn:
    if kind == "additional_tools":
        return Turn("system", (), read_tools(Part(item.value.get("tools"))))
    if kind in THINKING_TYPES:
        return Turn("assistant", (), thinks=True)
    if kind.endswith("_output"):
        return _turn("tool", [_whole("result", "tool", item)])
    if kind.endswith("_call"):
        return _turn("assistant", [_whole("call", "assistant", item)])
    return _turn("user", [_whole("content", "user", item)])


def _turn(role: str, blocks: list[Block], *, thinks: bool = False) -> Turn:
    whole = digest(b"".join([block.digest for block in blocks]), thinks)
    return Turn(role, tuple(blocks), (), thinks, whole[:PRINT_BYTES])


def _content(role: str, content: Any, turn: Part) -> list[Block]:
    """Thinking and the attribution line are no part of a history's identity; they weigh on the next block."""
    blocks = []
    skipped = []
    for index, value in enumerate(as_list(content)):
        kind = value.get("type")
        text = value.get("text")
        attribution = role in SYSTEM_ROLES and not index and isinstance(text, str) and text.startswith(ATTRIBUTION)
        if attribution:
            value = value | {"text": value["text"].partition("\n")[2]}
        part = Part(value) if attribution else turn.inner(value, _in_content, index)
        block = _block(_KINDS.get(str(kind), "content"), role, part, index)
        if kind in THINKING_TYPES or (attribution and not value["text"].strip()):
            skipped.append(block)
            continue
        for before in skipped:
            block.markers = before.markers + block.markers
            block.positions += 1
        blocks.append(block)
        skipped = []
    return blocks


def _whole(kind: Kind, role: str, turn: Part) -> Block:
    return _block(kind, role, turn.inner(turn.value, _itself, 0), None)


def _itself(turn: Json, _: int) -> Json:
    return turn


def _in_content(turn: Json, position: int) -> Any:
    content = turn["content"]
    return as_list(content)[0] if isinstance(content, str) else content[position]


def _in_tool_calls(turn: Json, position: int) -> Any:
    calls = turn["tool_calls"]
    return as_list(calls)[0] if isinstance(calls, str) else calls[position]


def _block(kind: Kind, role: str, part: Part, index: int | None) -> Block:
    value = part.value
    media: list[bytes] = []
    text = wire.canonical([role, _bare(value, media)])
    tokens = len(text) // BYTES_PER_TOKEN + MEDIA_TOKENS * len(media)
    empty = value.get("type") in TEXT_TYPES and not str(value.get("text") or "").strip()
    has_place = index is not None or (kind == "result" and bool(value.get(result_field(value))))
    markable = has_place and kind != "call" and not empty and value.get("type") not in UNMARKABLE_TYPES
    call = "" if kind == "content" else one_copy(call_id(value))
    return Block(kind, role, part, digest(text), tokens, index, markable, tuple(_markers(value)), 1, call)


def _tool(index: int, tool: Json) -> Block:
    text = wire.dumps({name: value for name, value in tool.items() if name not in MARKER_FIELDS})  # Key order counts.
    loaded = not tool.get("defer_loading")
    tokens = loaded * len(text) // BYTES_PER_TOKEN
    return Block("tool", "tool", Part(tool), digest(text), tokens, index, loaded, tuple(_markers(tool)), int(loaded))


def _bare(block: Any, media: list[bytes]) -> Any:
    """A block without what clients change freely. Media, whose size says little of its tokens, become digests."""
    if not isinstance(block, dict):
        return block
    bare = {name: value for name, value in block.items() if name not in MARKER_FIELDS and value is not None}
    if bare.get("type") in MEDIA_TYPES and not (
        isinstance(source := bare.get("source"), dict) and source.get("type") == "text"
    ):
        media.append(digest(wire.canonical(bare)))
        return media[-1].hex()
    if bare.get("type") in TEXT_TYPES:
        bare["type"] = "text"
    for name in ("content", "output"):
        if isinstance(inner := bare.get(name), str | list):
            bare[name] = [_bare(item, media) for item in (as_list(inner) if isinstance(inner, str) else inner)]
    return bare


def _markers(block: Any) -> Iterator[Any]:
    if isinstance(block, list):
        for item in block:
            yield from _markers(item)
    elif isinstance(block, dict):
        for name in NESTED_FIELDS:
            if isinstance(inner := block.get(name), list | dict):
                yield from _markers(inner)
        yield from (block[name] for name in MARKER_FIELDS if block.get(name))
