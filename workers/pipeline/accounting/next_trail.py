"""The trail that an answered call leaves."""

import msgspec

from workers.pipeline.accounting.outcome import Outcome
from workers.pipeline.cache.trail import Trail, Warmth, link
from workers.pipeline.planning.writes import same_length

MOST_TARGETS = 8


def next_trail(outcome: Outcome) -> Trail:
    call = outcome.call
    plan = outcome.plan
    last = call.trail
    tokens = outcome.tokens
    history = call.history
    outlook = call.snapshot.outlook
    warmth = dict(list(last.warmth.items())[-MOST_TARGETS:]) if last and call.extends else {}
    if left := _warmth(outcome):
        warmth[plan.target.id] = left
    calls = last.calls + 1 if last else 1
    return Trail(
        conversation=call.conversation,
        shard=call.shard,
        calls=calls,
        end=history.end(len(history.blocks)),
        blocks=len(history.blocks),
        at=outcome.began,
        ending=outcome.ending,
        target=plan.target.id,
        warmth=warmth,
        toolset=history.toolset or (last.toolset if last and call.extends else b""),
        had_tools=history.shape == "with-tools",
        prints=plan.prints,
        surplus=tokens.prompt - (plan.source.tokens - call.saved) if tokens.prompt else 0,
        output=last.output + (tokens.output - last.output) / calls if last else tokens.output,
        drops_thinking=plan.options.drop_thinking,
        prompt=tokens.prompt,
        reply=link(history, history.answered) if history.answered else b"",
        track=outlook.track,
        awaited=outlook.awaited and f"{outlook.awaited}|{call.envelope.request_id}",
        breaks=call.breaks,
    )


def cached_tokens(outcome: Outcome) -> int:
    """What the target now holds, by its own report. An automatic cache reports no writes: it keeps the whole prompt."""
    plan = outcome.plan
    tokens = outcome.tokens
    provider = plan.target.provider
    unmarked = not provider.markers.get(plan.request.dialect.name)
    keeps_all = unmarked and provider.automatic_cache and outcome.reader.reports_cache
    if keeps_all and tokens.prompt >= provider.min_prefix_tokens:
        return tokens.prompt
    return tokens.cache_read + tokens.cache_write


def _warmth(outcome: Outcome) -> Warmth | None:
    call = outcome.call
    plan = outcome.plan
    provider = plan.target.provider
    began = outcome.began
    before = call.trail.left_for(call.history, plan.target.id) if call.trail else None
    if not (held := cached_tokens(outcome)):
        return None
    written = max(plan.places, default=len(plan.unmarked.blocks) - 1)
    if before and written < plan.unmarked.head:  # The conversation's messages are as they were.
        same_head = before.toolset == plan.source.toolset
        return msgspec.structs.replace(before, head_used_at=began) if same_head else before
    ttl = (plan.long and provider.long_cache_ttl_seconds) or provider.cache_ttl_seconds
    if before and outcome.tokens.cache_read >= before.tokens and before.written >= plan.unmarked.head:
        ttl = min(ttl, before.ttl)
    blocks = same_length(written + 1, plan.unmarked, call.history) if written >= plan.unmarked.head else 0
    return Warmth(
        tokens=held,
        saved=call.saved,
        toolset=plan.source.toolset,
        written=written,
        long=plan.long,
        ttl=ttl,
        used_at=began,
        answered_at=outcome.answered,
        head_used_at=began,
        blocks=blocks,
        end=call.history.end(blocks),
    )
