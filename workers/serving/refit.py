"""After a target's refusal, a request that it may take instead."""

from msgspec.structs import replace
from prometheus_client import Counter

from workers.pipeline.call import Call
from workers.pipeline.fit.complaints import learn
from workers.pipeline.planning import thinking
from workers.pipeline.planning.plan import Plan
from workers.serving.prepare import Preparer
from workers.transports.failure import Failure

MOST_LESSONS = 4  # In one call.
THINKING_DROPS = Counter("kedge_thinking_drops", "Conversations retried without thinking that was bound to other text.")
REFITS = Counter("kedge_refits", "Calls sent again within a limit that the provider's refusal named.")


class Refit:
    """For one call on one target, which gets one more try for each thing that it objects to."""

    def __init__(self, call: Call, preparer: Preparer) -> None:
        self._call = call
        self._preparer = preparer
        self._learned: list[set[str]] = []

    async def after(self, plan: Plan, failure: Failure) -> Plan | None:
        """None if no change would help."""
        options = plan.options
        if not options.drop_thinking and thinking.may_recover(self._call, plan.target, failure.status, failure.body):
            THINKING_DROPS.inc()
            return await self._preparer.plan(self._call, plan.target, replace(options, drop_thinking=True))
        known = plan.lesson
        lesson = learn(plan.request, plan.target, known, failure.status, failure.body)
        if not lesson or len(self._learned) == MOST_LESSONS or (news := lesson.news(known)) in self._learned:
            return None
        mended = await self._preparer.plan(self._call, plan.target, replace(options, lesson=lesson))
        if mended.request.encode() == plan.request.encode():
            return None
        self._learned.append(news)
        self._preparer.lessons.keep(self._call, plan.target, lesson)
        REFITS.inc()
        return mended
