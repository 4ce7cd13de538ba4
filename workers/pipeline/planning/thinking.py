"""Recovers from thinking blocks that are bound to text which Kedge cannot send again."""

from workers.pipeline.call import Call
from workers.pipeline.history.blocks import THINKING_TYPES
from workers.pipeline.history.request import Part, Request
from workers.pipeline.target import Target

BETA = "thinking-binding-controls-2026-08-01"


def may_recover(call: Call, target: Target, status: int, body: bytes) -> bool:
    """Where this target was sent all of this history before, the client broke the binding, and should hear so."""
    ours = (
        not (call.is_known and call.extends and call.trail and target.id in call.trail.warmth)
        or call.history.shape == "no-tools"
    )
    return ours and status == 400 and b"bound to a different conversation" in body


def drop_unbound(request: Request, betas: str) -> tuple[Request, str]:
    """Ask the provider to drop the blocks that no longer match. With thinking off it cannot be asked: strip all."""
    setting = request.get("thinking") or {"type": "adaptive"}
    if not isinstance(setting, dict) or setting.get("type") == "disabled":
        return request.with_turns(turn.derive(_without_thinking) for turn in request.turns), betas
    request = request.setting(thinking=setting | {"block_binding": {"prefix_mismatch_behavior": "drop_block"}})
    return request, betas if BETA in betas else ",".join(filter(None, [betas, BETA]))


def _without_thinking(turn: Part) -> Part:
    content = turn.value.get("content")
    kept = [block for block in content if block.get("type") not in THINKING_TYPES] if isinstance(content, list) else []
    return Part(turn.value | {"content": kept}) if kept and kept != content else Part(turn.value, turn.raw)
