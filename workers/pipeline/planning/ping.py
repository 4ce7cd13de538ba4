"""A call as it is held for its pings."""

from dataclasses import dataclass, replace

from shared import wire
from workers.pipeline.cache.renewal import can_renew, silenced
from workers.pipeline.cache.trail import Trail
from workers.pipeline.call import Call
from workers.pipeline.history.chain import History
from workers.pipeline.history.request import Request
from workers.pipeline.planning.plan import Plan, PlanOptions


def may_ping(plan: Plan) -> bool:
    """Only a cache that is written at markers has a known life."""
    if not plan.places or plan.source.is_partial:
        return False
    if not can_renew(plan.request, plan.target, plan.headers.get("anthropic-beta", "")):
        return False
    # A ping pays full price for whatever follows the last marker.
    return plan.unmarked.size(max(plan.places) + 1) >= 0.99 * plan.unmarked.tokens


@dataclass(frozen=True)
class Ping:
    """It has the prompt only as bytes: parsed, that takes four times the memory, and most calls are never pinged."""

    call: Call
    plan: Plan
    body: bytes
    head: bytes  # The digest of the tools and system prompt,
    head_share: float  # and their share of the prompt.

    @classmethod
    def after(cls, call: Call, plan: Plan, trail: Trail) -> "Ping":
        source = plan.source
        snapshot = replace(call.snapshot, trail=trail, tools=None)
        empty = Request.of(plan.request.dialect, {"model": source.request.get("model")})
        bare_call, bare_plan = _with_request(call, plan, empty)
        return cls(
            call=replace(bare_call, snapshot=snapshot),
            plan=replace(bare_plan, options=PlanOptions()),
            body=silenced(plan.request, plan.target.provider).encode(),
            head=source.prefix(source.head),
            head_share=source.size(source.head) / max(1, source.tokens),
        )

    def unpacked(self) -> tuple[Call, Plan]:
        """With their prompt, to send and to meter."""
        request = Request.of(self.plan.request.dialect, wire.loads(self.body))
        # Usage is counted under the name that the client asked for, which may not be the target's.
        call, plan = _with_request(self.call, self.plan, request.setting(model=self.plan.request.get("model")))
        return call, replace(plan, request=request)


def _with_request(call: Call, plan: Plan, request: Request) -> tuple[Call, Plan]:
    history = History(request)
    call = replace(call, history=history, anchored=request)
    return call, replace(plan, request=request, source=history, unmarked=history)
