"""An embeddings request: what goes to a target, and what it cost. It has no history and no cache."""

import re

import msgspec

from shared import wire
from shared.dialects import CHAT
from shared.dialects.errors import Refusal
from shared.queue.protocol import Envelope
from shared.usage.record import OutcomeKind, Record, Tokens
from workers.pipeline.history import parse
from workers.pipeline.history.request import Request
from workers.pipeline.target import Target
from workers.pipeline.translate import Ineligible

BYTES_PER_TOKEN = 4


class _Usage(msgspec.Struct):
    prompt_tokens: int = 0
    total_tokens: int = 0


class _Reply(msgspec.Struct):
    """The vectors are skipped, not read."""

    data: msgspec.Raw
    usage: _Usage | None = None


class Ending(msgspec.Struct):
    kind: OutcomeKind = "cancelled"
    status: int = 0
    reported: int = 0  # Tokens; 0 if the provider gave no figure.


def read(body: bytes) -> Request:
    request = parse.parse(CHAT, body).request
    if not isinstance(request.get("model"), str) or not request.get("model"):
        raise Refusal(400, "model: give the name of a model.")
    if not isinstance(request.get("input"), str | list):
        raise Refusal(400, "input: give a string or a list.")
    return request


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


def estimated_tokens(request: Request) -> int:
    """An input is text, or tokens by number, or a list of either."""

    def count(given: object) -> int:
        if isinstance(given, list):
            return sum(map(count, given))
        return len(wire.dumps(given)) // BYTES_PER_TOKEN + 1 if isinstance(given, str) else 1

    return count(request.get("input"))


def record_of(
    envelope: Envelope, request: Request, target: Target, ending: Ending, record_id: str, at: float
) -> Record:
    was_refused = ending.kind == "failed" and ending.status != 200
    tokens = Tokens(input=0 if was_refused else ending.reported or estimated_tokens(request))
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
        model=request.get("model"),
        provider=target.provider.name,
        target_model=target.model,
        outcome=ending.kind,
        status=ending.status,
        tokens=tokens,
        cost_usd=cost,
        baseline_usd=cost,
        price_is_estimated=target.price_is_estimated,
        usage_is_estimated=not was_refused and not ending.reported,
        key=envelope.key,
        session=envelope.session,
        tags=envelope.tags,
    )
