"""A request in any dialect as the model reads it: one row of blocks, each with a digest and a token count."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from cachetools import FIFOCache
from xxhash import xxh3_128_digest

from shared import wire
from shared.wire import Json

MARKS = ("cache_control", "prompt_cache_breakpoint")
THINKING = ("thinking", "redacted_thinking")
IMAGE_TOKENS = 1500
_USER_DATA = ("input", "input_schema", "parameters", "schema", "metadata")
_TOKEN = re.compile(r" ?[A-Z]?[a-z]{1,8}| ?[A-Z]{1,4}|\d{1,3}| ?[!-/:-@\[-`{-~]{1,2}\n?|\s{1,16}|.")
_counts: FIFOCache[bytes, int] = FIFOCache(200_000)  # By digest, so that no prompt is kept alive.


@dataclass(slots=True)
class Block:
    path: str  # Of its message, or of itself outside the messages.
    index: int
    level: str  # tools, system or messages.
    role: str
    part: Json
    header: Json | None = None  # Its message's other fields, on the first block of a Chat or Responses message.
    last: bool = False
    calls: str | None = None
    answers: str | None = None

    @property
    def where(self) -> str:
        return f"{self.path}.content.{self.index}" if self.path.startswith("messages") else self.path

    @property
    def markable(self) -> bool:
        return not (self.part.get("type") in THINKING or self.part.get("text") == "" or self.part.get("defer_loading"))

    def text(self, ordered: bool = True) -> str:
        return _render([self.role, self.header, self.part], ordered)


def digest(text: str, before: bytes = b"") -> bytes:
    return xxh3_128_digest(before + text.encode(errors="surrogatepass"))


def count_tokens(text: str) -> int:
    """Roughly what a byte-pair tokenizer gives: a short word, three digits or two signs to a token."""
    key = digest(text)
    if key not in _counts:
        _counts[key] = _TOKEN.subn("", text)[1]
    return _counts[key]


def chain(texts: Iterable[str]) -> list[bytes]:
    return list(accumulate(texts, lambda before, text: digest(text, before), initial=b""))[1:]


def prefixes(dialect: str, body: Json) -> list[bytes]:
    """One digest for each block and all before it. A request extends another if its list starts with the other's."""
    return chain(block.text() for block in visible(read(dialect, body), drop_attribution=True))


def visible(blocks: list[Block], drop_attribution: bool) -> list[Block]:
    def attribution(block: Block) -> bool:
        return block.path == "system.0" and block.part["text"].startswith("x-anthropic-billing-header:")

    return [b for b in blocks if not (b.part.get("defer_loading") or (drop_attribution and attribution(b)))]


def is_user_data(key: str, value: Any) -> bool:
    """Inside schemas and tool arguments, key order counts and no name is the API's."""
    return key in _USER_DATA and isinstance(value, dict)


def _render(value: Any, ordered: bool) -> str:
    if isinstance(value, list):
        return "\n".join([_render(item, ordered) for item in value if item is not None])
    if not isinstance(value, dict):
        return str(value)
    if value.get("type") in ("text", "input_text", "output_text") and "text" in value:
        return str(value["text"])
    fields = []
    for key, item in sorted(value.items()):
        if is_user_data(key, item):
            fields.append(f"{key} {wire.dumps_text(item) if ordered else wire.canonical(item).decode()}")
        elif item is not None and key not in MARKS:
            fields.append(f"{key} {_render(item, ordered)}")
    text = f"<{' '.join(fields)}>"
    if value.get("type") in ("image", "image_url", "input_image"):  # Priced by area, not by its base64.
        return digest(text).hex() + " pixels" * IMAGE_TOKENS
    return text


def read(dialect: str, body: Json) -> list[Block]:
    blocks = [Block(f"tools.{i}", 0, "tools", "tools", tool) for i, tool in enumerate(body.get("tools") or ())]
    system = _parts(body.get("instructions" if dialect == "responses" else "system") or None)
    blocks += [Block(f"system.{i}", 0, "system", "system", part) for i, part in enumerate(system)]
    if blocks:
        blocks[-1].last = True
    field = "input" if dialect == "responses" else "messages"
    history = body[field]
    if dialect == "responses" and isinstance(history, str):
        history = [{"role": "user", "content": history}]
    opening = dialect != "messages"
    for i, message in enumerate(history):
        opening = opening and message.get("role") in ("system", "developer")
        found = list(_READERS[dialect](f"{field}.{i}", "system" if opening else "messages", message))
        if found:
            found[-1].last = True
        blocks += found
    return blocks


def _parts(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content or ())


def _messages(path: str, level: str, message: Json) -> Iterator[Block]:
    # No header: Anthropic joins neighbouring messages of one role.
    for i, part in enumerate(_parts(message["content"])):
        calls = part["id"] if part["type"] == "tool_use" else None
        answers = part["tool_use_id"] if part["type"] == "tool_result" else None
        yield Block(path, i, level, message["role"], part, calls=calls, answers=answers)


def _chat(path: str, level: str, message: Json) -> Iterator[Block]:
    header = {key: value for key, value in message.items() if key not in ("role", "content", "tool_calls")}
    content = _parts(message.get("content") or None)
    parts = [*content, *(message.get("tool_calls") or ())] or [{}]
    if message.get("cache_control"):
        parts[-1] = {"cache_control": message["cache_control"], **parts[-1]}
    for i, part in enumerate(parts):
        calls = part.get("id") if i >= len(content) else None
        answers = message["tool_call_id"] if message["role"] == "tool" and i == 0 else None
        yield Block(path, i, level, message["role"], part, None if i else header, calls=calls, answers=answers)


def _responses(path: str, level: str, item: Json) -> Iterator[Block]:
    kind = item.get("type", "message")
    role = item.get("role") or ("tool" if kind.endswith("_output") else "assistant")
    if kind == "message":
        for i, part in enumerate(_parts(item["content"])):
            yield Block(path, i, level, role, part, None if i else {})
    elif kind in ("function_call_output", "custom_tool_call_output"):
        for i, part in enumerate(_parts(item["output"]) or [{}]):
            answers = None if i else item["call_id"]
            yield Block(path, i, level, role, part, {"call_id": answers} if answers else None, answers=answers)
    else:
        part = item if kind == "item_reference" else {**item, "id": None, "status": None}
        calls = item["call_id"] if kind in ("function_call", "custom_tool_call") else None
        yield Block(path, 0, level, role, part, calls=calls)


_READERS = {"messages": _messages, "chat": _chat, "responses": _responses}
