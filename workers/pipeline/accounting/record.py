"""The usage record of an attempt."""

from shared.usage.record import Record
from workers.pipeline.accounting.baseline import direct_tokens
from workers.pipeline.accounting.explain import explain
from workers.pipeline.accounting.forgone import keep_warm_saving
from workers.pipeline.accounting.outcome import Outcome


def record_of(outcome: Outcome, record_id: str) -> Record:
    call = outcome.call
    plan = outcome.plan
    reader = outcome.reader
    tokens = outcome.tokens
    cost = outcome.cost
    baseline: float | None = 0
    miss = None
    if not outcome.is_extra and not tokens.prompt:
        baseline = cost  # An estimate shows no saving.
    elif not outcome.is_extra and cost is not None:
        saving = (plan.target.cost(direct_tokens(call, plan, tokens)) or 0) - (plan.target.cost(tokens) or 0)
        baseline = cost + saving
    if not outcome.is_extra and tokens.prompt and reader.reports_cache:
        miss = explain(call, plan, tokens)
    return Record(
        id=record_id,
        request_id=call.envelope.request_id,
        at=outcome.began,
        tenant=call.envelope.tenant,
        conversation=call.conversation,
        dialect=call.envelope.dialect.name,
        shape=call.history.shape,
        tool_count=len(call.history.tools),
        model=call.history.request.get("model"),
        provider=plan.target.provider.name,
        target_model=plan.target.model,
        outcome=outcome.kind,
        status=outcome.status,
        tokens=outcome.billed_tokens,
        reports_cache=reader.reports_cache or not reader.has_usage,
        cost_usd=cost,
        baseline_usd=None if cost is None else baseline,
        miss=miss,
        price_is_estimated=plan.target.price_is_estimated,
        usage_is_estimated=outcome.usage_is_estimated,
        keep_warm_usd=keep_warm_saving(outcome, miss) if tokens.prompt and not outcome.is_extra else 0,
        key=call.envelope.key,
        session=call.envelope.session,
        tags=call.envelope.tags,
    )
