"""A request's output limit, within the target's own and within what its window has left."""

from shared.dialects import OUTPUT_LIMIT_FIELDS, RESPONSES
from workers.pipeline.history.request import Request
from workers.pipeline.target import Target

LEAST_ROOM = 1024  # With less, the client does better to hear of an overflow, and compact.
LEAST_ON_RESPONSES = 16
ESTIMATE_MARGIN = 1.1
TEMPLATE_TOKENS = 64


def asked(request: Request) -> int:
    """0 if the request sets no limit."""
    return max((value for name in OUTPUT_LIMIT_FIELDS if type(value := request.get(name)) is int), default=0)


def room(target: Target, prompt_tokens: int) -> int | None:
    """None where a lower limit would not help. An estimate never leaves less than `LEAST_ROOM`."""
    if not (target.provider.reserves_output and target.window) or prompt_tokens >= target.window:
        return None
    return max(LEAST_ROOM, target.window - round(prompt_tokens * ESTIMATE_MARGIN) - TEMPLATE_TOKENS)


def fit(request: Request, target: Target, room: int | None) -> Request:
    provider = target.provider
    caps = [provider.max_output_tokens, room, None if request.get("stream") else provider.max_unstreamed_tokens]
    least = max(provider.min_output_tokens, LEAST_ON_RESPONSES if request.dialect is RESPONSES else 0)
    for name in OUTPUT_LIMIT_FIELDS:
        if type(limit := request.get(name)) is int and limit > 0:
            allowed = max(least, min([limit, *filter(None, caps)]))
            if allowed != limit:
                request = request.setting(**{name: allowed})
    return request
