"""The trail that an answered call leaves."""

import msgspec

from shared.usage.record import Tokens
from workers.pipeline.cache.trail import Ending, Trail, Warmth
from workers.pipeline.call import Call
from workers.pipeline.planning.plan import Plan
from workers.pipeline.reply.reader import ReplyReader

MOST_TARGETS = 8


def next_trail(call: Call, plan: Plan, reader: ReplyReader, times: tuple[float, float]) -> Trail:
    """`times` are when the attempt began, and when its reply did."""
    last = call.trail
    tokens = reader.tokens(long=plan.long)
    history = call.history
    warmth = dict(list(last.warmth.items())[-MOST_TARGETS:]) if last and call.extends else {}
    if left := _warmth(call, plan, reader, tokens, times):
        warmth[plan.target.id] = left
    calls = last.calls + 1 if last else 1
    ending: Ending = "one-off" if call.is_one_off else "tool-call" if reader.calls_tools else "answer"
    return Trail(
        conversation=call.conversation,
        shard=call.shard,
        calls=calls,
        end=history.end(len(history.blocks)),
        blocks=len(history.blocks),
        at=times[0],
        ending=ending,
        target=plan.target.id,
        warmth=warmth,
        toolset=history.toolset or (last.toolset if last and call.extends else b""),
        had_tools=history.shape == "with-tools",
        prints=plan.prints,
        surplus=tokens.prompt - (plan.source.tokens - call.saved) if tokens.prompt else 0,
        output=last.output + (tokens.output - last.output) / calls if last else tokens.output,
        drops_thinking=plan.options.drop_thinking,
    )


def cached_tokens(plan: Plan, reader: ReplyReader, tokens: Tokens) -> int:
    """What the target now holds, by its own report. An automatic cache reports no writes: it keeps the whole prompt."""
    provider = plan.target.provider
    unmarked = not provider.markers.get(plan.request.dialect)
    if unmarked and provider.automatic_cache and reader.reports_cache and tokens.prompt >= provider.min_prefix_tokens:
        return tokens.prompt
    return tokens.cache_read + tokens.cache_write


def _warmth(call: Call, plan: Plan, reader: ReplyReader, tokens: Tokens, times: tuple[float, float]) -> Warmth | None:
    provider = plan.target.provider
    (began, answered) = times
    before = call.trail.warmth.get(plan.target.id) if call.trail and call.extends else None
    if not (held := cached_tokens(plan, reader, tokens)):
        return None
    written = max(plan.places, default=len(plan.unmarked.blocks) - 1)
    if before and written < plan.unmarked.head:  # The conversation's messages are as they were.
        same_head = before.toolset == plan.source.toolset
        return msgspec.structs.replace(before, head_used_at=began) if same_head else before
    ttl = (plan.long and provider.long_cache_ttl_seconds) or provider.cache_ttl_seconds
    if before and tokens.cache_read >= before.tokens and before.written >= plan.unmarked.head:
        ttl = min(ttl, before.ttl)
    return Warmth(held, call.saved, plan.source.toolset, written, plan.long, ttl, began, answered, began)
