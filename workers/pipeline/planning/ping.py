"""The request that renews a cache entry and asks for no output."""

from shared.dialects import CHAT, OUTPUT_LIMIT_FIELDS, RESPONSES
from workers.pipeline.history.request import Request
from workers.pipeline.planning.plan import Plan

_SUBSCRIPTION_SIGNS = ("sk-ant-oat", "Bearer eyJ")  # Claude's OAuth tokens, and ChatGPT's, which are JWTs.


def may_ping(plan: Plan) -> bool:
    """Only a cache that is written at markers has a known life. A subscription's allowance is not Kedge's to spend."""
    signs = any(sign in value for value in plan.target.credential.values() for sign in _SUBSCRIPTION_SIGNS)
    login = signs or (plan.target.is_callers and "oauth" in plan.headers.get("anthropic-beta", ""))
    if login or not plan.places or plan.source.is_partial:
        return False
    # A ping pays full price for whatever follows the last marker.
    return plan.unmarked.size(max(plan.places) + 1) >= 0.99 * plan.unmarked.tokens


def ping(plan: Plan) -> Request | None:
    """None where any change that silences the model would also miss the cache."""
    request = plan.request.without("stream", "stream_options")
    prewarms = plan.target.provider.prewarms
    if request.dialect is RESPONSES:
        options = (request.get("prompt_cache_options") or {}) | {"prewarm": True}
        return request.setting(prompt_cache_options=options) if prewarms else None
    if request.dialect is CHAT:
        return request.without(*OUTPUT_LIMIT_FIELDS, "n").setting(**{plan.target.provider.max_tokens_field: 1})
    if _inner(request, "thinking", "type") == "enabled":
        return None  # Its budget must stay below `max_tokens`, and the cache is keyed on the budget.
    forced = _inner(request, "tool_choice", "type") in ("any", "tool") or _inner(request, "output_config", "format")
    return request.setting(max_tokens=0 if prewarms and not forced else 1)


def _inner(request: Request, name: str, key: str) -> object:
    value = request.get(name)
    return value.get(key) if isinstance(value, dict) else None
