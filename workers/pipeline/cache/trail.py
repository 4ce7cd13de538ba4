"""What one call leaves for the next call of its conversation. It holds digests and counts, never prompt text.

This is a stored format: add fields with defaults, and never change one.
"""

from typing import Literal

import msgspec
from xxhash import xxh3_128_digest as digest

from shared import wire
from workers.pipeline.history.blocks import tool_name
from workers.pipeline.history.chain import History
from workers.pipeline.history.request import Part

Ending = Literal["tool-call", "answer", "one-off"]  # A one-off is a no-tools call that extended nothing.

PRINT_BYTES = 4
SETTINGS = (
    *("model", "tool_choice", "parallel_tool_calls", "thinking", "reasoning", "reasoning_effort", "output_config"),
    *("output_format", "response_format", "text", "verbosity", "speed", "service_tier", "context_management"),
    "prompt_cache_key",
)


class Warmth(msgspec.Struct, frozen=True):
    """What one target reported that it holds of the conversation."""

    tokens: int
    saved: int  # Tokens that compression had taken out of it.
    toolset: bytes
    written: int  # The index of the last block that was written, in the request as that target got it.
    long: bool  # The markers asked for the long lifetime.
    ttl: float  # What the entry really has: a long marker does not lengthen a short entry under it.
    used_at: float  # When the last request to read or write it began. The provider's clock started no sooner,
    answered_at: float  # and no later than this.
    head_used_at: float  # The tools and system prompt can be renewed without the messages.


class Fingerprints(msgspec.Struct, frozen=True):
    """Enough of a request to say which part of it the next one changed."""

    tools: list[tuple[str, bytes]]
    system: bytes
    turns: bytes
    settings: dict[str, bytes]


class Origin(msgspec.Struct, frozen=True):
    """Stored under a reply's id, for a request that names that reply in place of its history."""

    conversation: str
    shard: str
    target: str


class Trail(msgspec.Struct, frozen=True):
    conversation: str
    shard: str  # The key that keeps it on one shard of a provider's cache.
    calls: int
    end: bytes  # The chain's last digest.
    blocks: int
    at: float
    ending: Ending
    target: str
    warmth: dict[str, Warmth]  # By target.
    toolset: bytes  # The last that the conversation had, which a call without tools can get back.
    had_tools: bool
    prints: Fingerprints
    surplus: int  # Tokens that the provider counted above the estimate.
    output: float  # Mean tokens of a reply.
    drops_thinking: bool = False

    def is_extended_by(self, history: History) -> bool:
        return self.blocks <= len(history.blocks) and history.end(self.blocks) == self.end


def prints(history: History, betas: str) -> Fingerprints:
    fields = history.request.fields
    settings = {name: fields[name].derive(_print) for name in SETTINGS if name in fields}
    return Fingerprints(
        [(tool.part.derive(tool_name), tool.digest[:PRINT_BYTES]) for tool in history.tools if tool.positions],
        b"".join([block.digest[:PRINT_BYTES] for block in history.blocks[: history.head]]),
        b"".join([turn.print for turn in history.turns]),
        settings | {"anthropic-beta": digest(wire.dumps(sorted(betas.split(","))))[:PRINT_BYTES]},
    )


def split(joined: bytes) -> list[bytes]:
    return [joined[start : start + PRINT_BYTES] for start in range(0, len(joined), PRINT_BYTES)]


def link(history: History, blocks: int) -> bytes:
    """A name for a history's last two blocks, by which its trail is found when the chain before them breaks."""
    return b"".join([block.digest[:8] for block in history.blocks[max(history.head, blocks - 2) : blocks]]).ljust(16)


def likelier(history: History, extended: Trail | None, linked: Trail | None) -> Trail | None:
    """The call before this one: the latest that it extends, unless it is plainly an edit of a later one."""
    if not linked or (extended and linked.blocks <= extended.blocks):
        return extended
    before = split(linked.prints.turns)
    now = {turn.print for turn in history.turns}
    return linked if 2 * sum(turn in now for turn in before) >= len(before) else extended


def _print(part: Part) -> bytes:
    return digest(wire.canonical(part.value))[:PRINT_BYTES]
