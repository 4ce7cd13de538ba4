"""What becomes of an attempt's outcome. Only `reserve` waits, so that a cancelled call is recorded too."""

import secrets

import msgspec

from shared.usage.record import Record
from workers.pipeline.accounting.outcome import Outcome
from workers.pipeline.accounting.record import record_of
from workers.pipeline.cache.trail import Trail
from workers.pipeline.call import Call
from workers.pipeline.planning.plan import Plan
from workers.spending.attempt_span import trace_outcome
from workers.spending.budgets import Budgets, Hold
from workers.spending.meter import Meter
from workers.spending.worst_case import worst_case
from workers.state.conversations import Conversations


class Recorder:
    def __init__(self, budgets: Budgets, conversations: Conversations, meter: Meter) -> None:
        self._budgets = budgets
        self._conversations = conversations
        self._meter = meter

    def has_budget(self, call: Call) -> bool:
        return bool(self._budgets.of(call.envelope))

    async def reserve(self, call: Call, plan: Plan, output_tokens: int | None = None) -> Hold | None:
        """Before the provider is called. Raises `Refusal` if the budget has no room."""
        if not self.has_budget(call):
            return None
        return await self._budgets.hold(call.envelope, plan.target, await worst_case(call, plan, output_tokens))

    def settle(self, outcome: Outcome, hold: Hold | None) -> None:
        if hold:
            self._budgets.settle(hold, outcome.cost or 0)

    def store(self, outcome: Outcome) -> Trail | None:
        """Before the reply's last frame. None for an attempt that left nothing for the next call."""
        if outcome.call.envelope.action or not (outcome.kind == "ok" or outcome.reader.has_usage):
            return None
        return self._conversations.save(outcome)

    def begin(self, unanswered: Outcome, *, is_ping: bool = False) -> str:
        """Just before the provider is called: what to meter if this worker dies. Gives the attempt's id."""
        attempt = secrets.token_hex(12)
        self._meter.begin(_record(unanswered, attempt, is_ping))
        return attempt

    def meter(self, outcome: Outcome, attempt: str, *, is_ping: bool = False) -> None:
        """After the reply's last frame."""
        record = _record(outcome, attempt, is_ping)
        self._meter.add(record)
        trace_outcome(outcome, record)


def _record(outcome: Outcome, attempt: str, is_ping: bool) -> Record:
    record = record_of(outcome, attempt)
    return msgspec.structs.replace(record, shape="keep-warm") if is_ping else record
