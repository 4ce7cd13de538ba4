"""A call as it is held for its pings."""

from msgspec import Struct
from msgspec.structs import replace

from workers.pipeline.cache.renewal import can_renew, silenced
from workers.pipeline.cache.trail import Trail
from workers.pipeline.call import Call
from workers.pipeline.planning.plan import Plan, PlanOptions


def may_ping(plan: Plan) -> bool:
    """Only a cache that is written at markers has a known life."""
    if not plan.places or plan.source.is_partial:
        return False
    if not can_renew(plan.request, plan.target, plan.headers.get("anthropic-beta", "")):
        return False
    # A ping pays full price for whatever follows the last marker.
    return plan.unmarked.size(max(plan.places) + 1) >= 0.99 * plan.unmarked.tokens


class Ping(Struct, frozen=True):
    call: Call
    plan: Plan
    head: bytes  # The digest of the tools and system prompt,
    head_share: float  # and their share of the prompt.

    @classmethod
    def after(cls, call: Call, plan: Plan, trail: Trail) -> "Ping":
        """Without the tenant's gaps, which are large, and which a ping loads afresh."""
        source = plan.source.without_memo()
        request = silenced(plan.request, plan.target.provider)
        snapshot = replace(call.snapshot, trail=trail, tools=None, gaps={})
        return cls(
            call=replace(call, history=call.history.without_memo(), snapshot=snapshot),
            plan=replace(
                plan,
                options=PlanOptions(),
                request=request,
                source=source,
                unmarked=plan.unmarked.without_memo(),
                forecast=replace(plan.forecast, gaps={}),
            ),
            head=source.prefix(source.head),
            head_share=source.size(source.head) / max(1, source.tokens),
        )
