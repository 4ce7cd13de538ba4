"""What providers refuse with a 400, in their own words where those are known."""

import re
from itertools import pairwise
from typing import Any

from kedge.simulator.prompt import Block, is_user_data
from shared.wire import Json

MAX_MARKERS = 4
_BREAKPOINT_PARTS = ("text", "image_url", "file", "input_audio", "input_text", "input_image", "input_file")


class Rejected(Exception):
    """The provider would answer 400."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message


def mentions(value: Any, name: str) -> bool:
    if isinstance(value, dict):
        return name in value or any(mentions(item, name) for key, item in value.items() if not is_user_data(key, item))
    return isinstance(value, list) and any(mentions(item, name) for item in value)


def check_markers(body: Json, blocks: list[Block]) -> None:
    found = sum(bool(holder.get("cache_control")) for holder in (body, *(block.part for block in blocks)))
    if found > MAX_MARKERS:
        raise Rejected(f"A maximum of {MAX_MARKERS} blocks with cache_control may be provided. Found {found}.")
    for block in blocks:
        if block.part.get("cache_control") and not block.markable:
            what = "empty text blocks" if block.part.get("text") == "" else "thinking blocks or deferred tools"
            raise Rejected(f"{block.where}: cache_control cannot be set for {what}")
        inner = block.part.get("content") if block.answers else None
        if isinstance(inner, list) and any(part.get("cache_control") for part in inner):
            raise Rejected(f"{block.where}: cache_control may not be specified within `tool_result.content`")


def markers(body: Json, blocks: list[Block]) -> dict[int, bool]:
    """The index of each marked block, in order, and whether it asks for the long lifetime."""
    marks = {i: _is_long(b.part["cache_control"]) for i, b in enumerate(blocks) if b.part.get("cache_control")}
    last = max((i for i, block in enumerate(blocks) if block.markable), default=None)
    if body.get("cache_control") and last is not None:
        long = _is_long(body["cache_control"])
        if marks.setdefault(last, long) != long:
            raise Rejected("cache_control: the top-level ttl differs from that of the last cacheable block")
    for earlier, later in pairwise(marks):
        if marks[later] > marks[earlier]:
            rule = "a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block"
            raise Rejected(f"{blocks[later].where}.cache_control.ttl: {rule}")
    return marks


def _is_long(marker: Json) -> bool:
    if marker not in [{"type": "ephemeral"}, *({"type": "ephemeral", "ttl": ttl} for ttl in ("5m", "1h"))]:
        raise Rejected("cache_control: type should be 'ephemeral', and ttl '5m' or '1h'")
    return marker.get("ttl") == "1h"


def check_prewarm(body: Json) -> None:
    conflicts = {
        "stream": body.get("stream"),
        "thinking.type 'enabled'": (body.get("thinking") or {}).get("type") == "enabled",
        "output_config.format": (body.get("output_config") or {}).get("format"),
        "a forced tool_choice": (body.get("tool_choice") or {}).get("type") in ("any", "tool"),
    }
    for name, present in conflicts.items():
        if present and body.get("max_tokens") == 0:
            raise Rejected(f"max_tokens: 0 cannot be used with {name}")


def breakpoints(dialect: str, body: Json, blocks: list[Block]) -> list[int]:
    """The index of each block with one of OpenAI's explicit marks."""
    allowed: dict[str, tuple[Any, ...]] = {"mode": ("implicit", "explicit"), "ttl": ("30m",)}
    if dialect == "responses":
        allowed |= {"ttl": ("30m", "12h"), "prewarm": (True, False)}
    for name, value in (body.get("prompt_cache_options") or {}).items():
        if name != "comparison_response_id" and value not in allowed.get(name, ()):
            raise Rejected(f"Invalid value for 'prompt_cache_options.{name}'.")
    marked = [i for i, block in enumerate(blocks) if block.part.get("prompt_cache_breakpoint")]
    for block in (blocks[i] for i in marked):
        if block.part["type"] not in _BREAKPOINT_PARTS or block.part["prompt_cache_breakpoint"] != {"mode": "explicit"}:
            raise Rejected(f"Invalid value for '{block.where}.prompt_cache_breakpoint'.")
    return marked


def check_tool_ids(blocks: list[Block]) -> None:
    seen = set()
    for block in blocks:
        if block.calls is None:
            continue
        if not re.fullmatch(r"[a-zA-Z0-9_-]+", block.calls):
            raise Rejected(f"{block.where}.tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'")
        if block.calls in seen:
            raise Rejected(f"{block.where}: `tool_use` ids must be unique")
        seen.add(block.calls)


def check_pairs(dialect: str, blocks: list[Block]) -> None:
    """Every call has one result. Except on Responses, results open the very next turn."""
    call, result = ("`tool_use`", "`tool_result` blocks") if dialect == "messages" else ("tool call", "results")
    waiting: list[str] = []
    role = ""
    for block in blocks:
        if block.answers is not None:
            if block.answers not in waiting:
                raise Rejected(f"{block.where}: unexpected id found in {result}: {block.answers}")
            waiting.remove(block.answers)
        elif waiting and dialect != "responses" and not (block.role == role and role in ("assistant", "tool")):
            break
        if block.calls is not None:
            waiting.append(block.calls)
        role = block.role
    if waiting:
        raise Rejected(f"{call} ids were found without {result} immediately after: {', '.join(waiting)}")
