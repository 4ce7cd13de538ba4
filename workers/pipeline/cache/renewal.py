"""The request that renews a cache entry and asks for no output, and the calls that can have one."""

from shared.config.providers import Provider
from shared.dialects import CHAT, OUTPUT_LIMIT_FIELDS, RESPONSES
from workers.pipeline.fit import fields
from workers.pipeline.history.request import Request
from workers.pipeline.target import Target

_SUBSCRIPTION_SIGNS = ("sk-ant-oat", "Bearer eyJ")  # Claude's OAuth tokens, and ChatGPT's, which are JWTs.


def can_renew(request: Request, target: Target, betas: str) -> bool:
    """A subscription's allowance is not Kedge's to spend, and a ping must silence the model yet hit the cache."""
    signs = any(sign in value for value in target.credential.values() for sign in _SUBSCRIPTION_SIGNS)
    if signs or (target.is_callers and "oauth" in betas):
        return False
    if request.dialect is RESPONSES:
        return target.provider.prewarms
    # A thinking budget must stay below `max_tokens`, and the cache is keyed on the budget.
    return bool(fields.read(request, "thinking.type") != "enabled")


def silenced(request: Request, provider: Provider) -> Request:
    request = request.without("stream", "stream_options")
    if request.dialect is RESPONSES:
        return request.setting(prompt_cache_options=(request.get("prompt_cache_options") or {}) | {"prewarm": True})
    if request.dialect is CHAT:
        limit = {provider.max_tokens_field: provider.min_output_tokens}
        return request.without(*OUTPUT_LIMIT_FIELDS, "n").setting(**limit)
    forced = fields.read(request, "tool_choice.type") in ("any", "tool") or fields.read(request, "output_config.format")
    return request.setting(max_tokens=0 if provider.prewarms and not forced else 1)
