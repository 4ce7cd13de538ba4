"""An embeddings request: what goes to a target, and what it cost. It has no history and no cache."""

import re
from typing import NamedTuple

import msgspec

from shared import wire
from shared.dialects import CHAT
from shared.dialects.errors import Refusal
from shared.queue.protocol import Envelope
from shared.usage.record import OutcomeKind, Record, Tokens
from workers.pipeline.history import parse
from workers.pipeline.history.blocks import BYTES_PER_TOKEN
from workers.pipeline.history.chain import check_model
from workers.pipeline.history.request import Request
from workers.pipeline.target import Target
from workers.pipeline.translate import Ineligible


class _Usage(msgspec.Struct):
    prompt_tokens: int = 0
    total_tokens: int = 0


class _Reply(msgspec.Struct):
    """The vectors are skipped, not read."""

    data: msgspec.Raw
    usage: _Usage | None = None


class EmbeddingCall(NamedTuple):
    envelope: Envelope
    request: Request
    tokens: int  # An estimate.


class Progress(msgspec.Struct):
    """How far an attempt has come. It is filled in on the way, since the call may be cancelled."""

    kind: OutcomeKind = "cancelled"
    status: int = 0
    reported: int = 0  # Tokens; 0 if the provider gave no figure.


def read(envelope: Envelope, body: bytes) -> EmbeddingCall:
    request = parse.parse(CHAT, body).request
    check_model(request)
    if not isinstance(request.get("input"), str | list):
        raise Refusal(400, "input: give a string or a list.")
    return EmbeddingCall(envelope, request, _estimated_tokens(request.get("input")))


def path_on(target: Target) -> str:
    """Beside its Chat or Responses route."""
    for path in target.provider.dialects.values():
        if route := re.search(r"/(chat/completions|responses)$", path):
            return f"{path[: route.start()]}/embeddings"
    raise Ineligible("it has no embeddings")


def request_for(target: Target, request: Request) -> bytes:
    return request.setting(**target.body, model=target.model).encode()


def reported_tokens(reply: bytes) -> int:
    """Raises `ValueError` for a body that holds no vectors."""
    usage = msgspec.json.decode(reply, type=_Reply).usage
    return max(0, usage.prompt_tokens or usage.total_tokens) if usage else 0


def record_of(call: EmbeddingCall, target: Target, progress: Progress, record_id: str, at: float) -> Record:
    envelope = call.envelope
    was_refused = progress.kind == "failed" and progress.status != 200
    tokens = Tokens(input=0 if was_refused else progress.reported or call.tokens)
    cost = 0.0 if was_refused else target.cost(tokens)
    return Record(
        id=record_id,
        request_id=envelope.request_id,
        at=at,
        tenant=envelope.tenant,
        conversation="embeddings",
        dialect="embeddings",
        shape="no-tools",
        tool_count=0,
        model=call.request.get("model"),
        provider=target.provider.name,
        target_model=target.model,
        outcome=progress.kind,
        status=progress.status,
        tokens=tokens,
        cost_usd=cost,
        baseline_usd=cost,
        price_is_estimated=target.price_is_estimated,
        usage_is_estimated=not was_refused and not progress.reported,
        key=envelope.key,
        session=envelope.session,
        tags=envelope.tags,
    )


def _estimated_tokens(given: object) -> int:
    """An input is text, or tokens by number, or a list of either."""
    if isinstance(given, list):
        return sum(map(_estimated_tokens, given))
    return len(wire.dumps(given)) // BYTES_PER_TOKEN + 1 if isinstance(given, str) else 1
