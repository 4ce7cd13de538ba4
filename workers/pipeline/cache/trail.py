"""What one call leaves for the next call of its conversation. It holds digests and counts, never prompt text.

This is a stored format: add fields with defaults, and never change one.
"""

from bisect import bisect_left
from typing import Literal

import msgspec
from xxhash import xxh3_128_digest as digest

from shared import wire
from workers.pipeline.history.blocks import PRINT_BYTES, tool_name
from workers.pipeline.history.chain import History
from workers.pipeline.history.request import Part

# A one-off extended nothing and awaits no tool's result, so nothing shows that a call will follow it.
Ending = Literal["tool-call", "answer", "one-off"]

KEPT_TURN_PRINTS = 64
SETTINGS = (
    *("model", "tool_choice", "parallel_tool_calls", "thinking", "reasoning", "reasoning_effort", "output_config"),
    *("output_format", "response_format", "text", "verbosity", "speed", "service_tier", "context_management"),
    "prompt_cache_key",
)
_MAY_KEEP_THE_CACHE = ("service_tier", "context_management", "prompt_cache_key")

Tail = tuple[int, int]  # Whole turns, or else blocks of the last turn.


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
    blocks: int = 0  # Of the client's history, where the write ended among its messages,
    end: bytes = b""  # and the chain's digest there.


class Fingerprints(msgspec.Struct, frozen=True):
    """Enough of a request to say which part of it the next one changed."""

    tools: list[tuple[str, bytes]]
    system: bytes
    turns: bytes
    settings: dict[str, bytes]


class Scope(msgspec.Struct, frozen=True):
    """Digests of all that a cached prefix must share with a request, besides its blocks."""

    tools: bytes  # With the model. This holds for the system prompt too.
    messages: bytes


class Track(msgspec.Struct, frozen=True):
    """How a conversation's calls have parted from one another. `partings` reads and makes it."""

    scope: Scope
    ends: list[bytes]  # The chain's last digests, cut short.
    last_turn: int  # The block at which it starts.
    guesses: dict[str, int]  # At the length that the next call will keep, by the name of the rule.
    results: dict[str, str] = {}  # Of each rule's earlier guesses, oldest first.
    lengths: list[int] = []  # What the latest calls kept of the call before,
    tails: list[Tail] = []  # and what they left out.
    late: int = 0  # How many of the latest calls came after any cache had expired.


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
    prompt: int = 0  # Tokens, as the provider counted them.
    reply: bytes = b""  # The link at the end of the last reply in its history.
    track: Track | None = None
    awaited: str = ""  # The note to count when a call follows.
    breaks: int = 0  # Calls that could not have read what was written, since the client had changed it.

    def is_extended_by(self, history: History) -> bool:
        return self.blocks <= len(history.blocks) and history.end(self.blocks) == self.end

    def left_for(self, history: History, target: str) -> Warmth | None:
        """What was written on the target, if this history begins with all of it."""
        left = self.warmth.get(target)
        if not left or self.is_extended_by(history):
            return left
        return left if 0 < left.blocks <= len(history.blocks) and history.end(left.blocks) == left.end else None


def prints(history: History, betas: str) -> Fingerprints:
    fields = history.request.fields
    settings = {name: fields[name].derive(_print) for name in SETTINGS if name in fields}
    return Fingerprints(
        [(tool.part.derive(tool_name), tool.digest[:PRINT_BYTES]) for tool in history.tools if tool.positions],
        system_print(history),
        history.turn_prints,
        settings | {"anthropic-beta": digest(wire.dumps(sorted(betas.split(","))))[:PRINT_BYTES]},
    )


def model_print(history: History) -> bytes:
    return history.request.fields["model"].derive(_print)


def system_print(history: History) -> bytes:
    return b"".join([block.digest[:PRINT_BYTES] for block in history.blocks[: history.head]])


def scope(history: History) -> Scope:
    fields = history.request.fields
    tools = digest(history.toolset + model_print(history))
    names = [name for name in SETTINGS if name in fields and name not in _MAY_KEEP_THE_CACHE]
    return Scope(tools, digest(tools + b"".join([fields[name].derive(_print) for name in names])))


def common(these: bytes, those: bytes) -> int:
    """How many of the same prints both begin with."""
    ends = range(PRINT_BYTES, min(len(these), len(those)) + 1, PRINT_BYTES)
    return bisect_left(ends, True, key=lambda end: these[:end] != those[:end])


def split(joined: bytes) -> list[bytes]:
    return [joined[start : start + PRINT_BYTES] for start in range(0, len(joined), PRINT_BYTES)]


def superseded(trail: Trail) -> Trail | None:
    """Without the prints of a long history, which only the latest call needs: in all, they would grow as its square."""
    if len(trail.prints.turns) <= KEPT_TURN_PRINTS * PRINT_BYTES:
        return None
    return msgspec.structs.replace(trail, prints=msgspec.structs.replace(trail.prints, turns=b""))


def link(history: History, blocks: int) -> bytes:
    """A name for a history's last two blocks, by which its trail is found when the chain before them breaks."""
    return b"".join([block.digest[:8] for block in history.blocks[max(history.head, blocks - 2) : blocks]]).ljust(16)


def likelier(history: History, extended: Trail | None, linked: Trail | None) -> Trail | None:
    """The call before this one: the latest that it extends, unless it is plainly an edit of a later one."""
    if not linked or not linked.prints.turns or (extended and linked.blocks <= extended.blocks):
        return extended
    before = split(linked.prints.turns)
    now = {turn.print for turn in history.turns}
    # With another ending, it is a fork beside this call, unless exactly one reply has come since.
    if before[-1] not in now and linked.reply != link(history, _answered_before(history)):
        return extended
    return linked if 2 * sum(turn in now for turn in before) >= len(before) else extended


def _answered_before(history: History) -> int:
    """How many blocks lie before the end of the reply before the last."""
    return next((at + 1 for at in reversed(range(history.asked)) if history.blocks[at].role == "assistant"), 0)


def _print(part: Part) -> bytes:
    return digest(wire.canonical(part.value))[:PRINT_BYTES]
