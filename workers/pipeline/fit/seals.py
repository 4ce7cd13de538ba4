"""Reasoning that another provider signed. A seal is the digest of one block's signature or ciphertext."""

from typing import Any

from xxhash import xxh3_64_hexdigest

from shared import wire
from workers.pipeline.history.blocks import THINKING_TYPES
from workers.pipeline.history.chain import History
from workers.pipeline.history.request import Part, Request

SIGNED = "kedge1:"  # Begins Kedge's own, on reasoning that it carries through a client of another dialect.


def signature(block: Any) -> str | None:
    """None for anything but reasoning."""
    if not isinstance(block, dict) or block.get("type") not in THINKING_TYPES:
        return None
    return str(block.get("signature") or block.get("data") or block.get("encrypted_content") or block.get("id") or "")


def first(history: History) -> str | None:
    """It names the conversation for as long as its reasoning is sent."""
    turns = history.request.turns
    return next((seal for at in history.thinking for seal in turns[at].derive(_seals)), None)


def since(request: Request, turn: int) -> frozenset[str]:
    """Thinking may be taken from the end of a history, but never from its middle."""
    return frozenset(seal for part in request.turns[turn:] for seal in part.derive(_seals))


def without(request: Request, seals: frozenset[str]) -> Request:
    if not seals:
        return request
    turns = (turn if seals.isdisjoint(turn.derive(_seals)) else turn.derive(_unsealed) for turn in request.turns)
    return request.with_turns(filter(None, turns))


def stripped(request: Request) -> Request:
    return without(request, since(request, 0))


def _seals(turn: Part) -> tuple[str, ...]:
    blocks = [turn.value, *wire.objects(turn.value.get("content"))]
    return tuple(xxh3_64_hexdigest(wire.dumps(found)) for found in map(signature, blocks) if found is not None)


def _unsealed(turn: Part) -> Part | None:
    """None if nothing is left of it."""
    if signature(turn.value) is not None:
        return None
    content = [block for block in turn.value["content"] if signature(block) is None]
    return Part(turn.value | {"content": content}) if content else None
