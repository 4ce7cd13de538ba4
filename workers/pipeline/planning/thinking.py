"""Recovers from thinking blocks that are bound to text which Kedge cannot send again."""

from shared.config.providers import Provider
from shared.dialects import MESSAGES
from workers.pipeline.call import Call
from workers.pipeline.fit import fields, seals
from workers.pipeline.history.request import Request
from workers.pipeline.target import Target

BETA = "thinking-binding-controls-2026-08-01"


def may_recover(call: Call, target: Target, status: int, body: bytes) -> bool:
    """Where this target was sent all of this history before, the client broke the binding, and should hear so.

    A client of another dialect knows nothing of bindings, and would be refused for the rest of its conversation.
    """
    ours = (
        not (call.is_known and call.extends and call.trail and target.id in call.trail.warmth)
        or call.history.shape == "no-tools"
        or call.envelope.dialect is not MESSAGES
    )
    return ours and status == 400 and b"bound to a different conversation" in body


def drop_unbound(request: Request, betas: str, provider: Provider) -> tuple[Request, str]:
    """Ask the provider to drop the blocks that no longer match. Where it cannot be asked, strip all."""
    setting = request.get("thinking") or {"type": "adaptive"}
    is_off = not isinstance(setting, dict) or setting.get("type") in ("disabled", "between_tools")
    if is_off or not fields.takes_beta(provider, BETA):
        return seals.stripped(request), betas
    request = request.setting(thinking=setting | {"block_binding": {"prefix_mismatch_behavior": "drop_block"}})
    return request, betas if BETA in betas else ",".join(filter(None, [betas, BETA]))
