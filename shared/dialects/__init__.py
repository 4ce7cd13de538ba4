"""The three wire formats, each as a row of facts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from shared import sse
from shared.dialects import call_ids
from shared.wire import Json

DialectName = Literal["messages", "chat", "responses"]
VERSION_PREFIX = "/v1"
OUTPUT_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


class BatchFormat(NamedTuple):
    id_prefix: str
    request_field: str  # Of an entry.


ANTHROPIC_BATCHES = BatchFormat("msgbatch_", "params")
OPENAI_BATCHES = BatchFormat("batch_", "body")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Dialect:
    """Hashed by identity, which makes it a cheap argument to `Part.derive`. Only `name` is ever stored."""

    name: DialectName
    route: str
    vendor: str  # The preset that serves a model which the config does not list.
    actions: tuple[str, ...]  # Further routes under `route`.
    headers: Mapping[str, str]  # That a request must have.
    batch_format: BatchFormat

    # A request.
    history_field: str
    system_field: str  # Empty where the system prompt is a turn.
    text_type: str  # Of a user's text part.
    has_items: bool  # Calls, results and reasoning stand beside messages, and not in them.
    tools_off: Json | str  # The `tool_choice` that allows no call.
    call_ids: Callable[[Json], list[call_ids.IdPlace]]

    # A reply. A path has dots between its steps.
    cache_read_path: str
    cache_write_path: str
    input_includes_cache: bool
    keep_alive: bytes

    def __repr__(self) -> str:
        return self.name


MESSAGES = Dialect(
    name="messages",
    route="/v1/messages",
    vendor="anthropic",
    actions=("count_tokens",),
    headers={"anthropic-version": "2023-06-01"},
    batch_format=ANTHROPIC_BATCHES,
    history_field="messages",
    system_field="system",
    text_type="text",
    has_items=False,
    tools_off={"type": "none"},
    call_ids=call_ids.in_messages,
    cache_read_path="usage.cache_read_input_tokens",
    cache_write_path="usage.cache_creation_input_tokens",
    input_includes_cache=False,
    keep_alive=sse.named({"type": "ping"}).encode(),
)
CHAT = Dialect(
    name="chat",
    route="/v1/chat/completions",
    vendor="openai",
    actions=(),
    headers={},
    batch_format=OPENAI_BATCHES,
    history_field="messages",
    system_field="",
    text_type="text",
    has_items=False,
    tools_off="none",
    call_ids=call_ids.in_chat,
    cache_read_path="usage.prompt_tokens_details.cached_tokens",
    cache_write_path="usage.prompt_tokens_details.cache_write_tokens",
    input_includes_cache=True,
    keep_alive=sse.COMMENT,
)
RESPONSES = Dialect(
    name="responses",
    route="/v1/responses",
    vendor="openai",
    actions=("compact",),
    headers={},
    batch_format=OPENAI_BATCHES,
    history_field="input",
    system_field="instructions",
    text_type="input_text",
    has_items=True,
    tools_off="none",
    call_ids=call_ids.in_responses,
    cache_read_path="usage.input_tokens_details.cached_tokens",
    cache_write_path="usage.input_tokens_details.cache_write_tokens",
    input_includes_cache=True,
    keep_alive=sse.named({"type": "keepalive"}).encode(),
)
DIALECTS: Mapping[str, Dialect] = {dialect.name: dialect for dialect in (MESSAGES, CHAT, RESPONSES)}
