"""What a call would have been billed had the client sent it straight to the same target.

Where there is doubt the direct call gets the benefit, so that Kedge is not credited with what the client's own
markers, or an automatic cache, would have saved anyway.
"""

from shared.usage.record import Tokens
from workers.pipeline.cache.breakpoints import client_markers
from workers.pipeline.call import Call
from workers.pipeline.planning.plan import Plan


def direct_tokens(call: Call, plan: Plan, tokens: Tokens) -> Tokens:
    sent = plan.unmarked
    last = call.trail
    provider = plan.target.provider
    total = max(0, tokens.prompt + call.saved)
    read = tokens.cache_read
    if last and (left := last.warmth.get(plan.target.id)) and left.tokens:
        read += round(left.saved * min(1, read / left.tokens))
    if plan.options.restore_tools:  # Without its tools, the prompt would have been shorter, and at first all new.
        tools = round(total * sent.size(0) / max(1, sent.tokens))
        total = total - tools
        read = 0 if last and last.had_tools else max(0, read - tools)
    style = provider.markers.get(sent.request.dialect.name)
    if style != "cache_control":
        read = min(read, total)
        written = total - read if style and total >= provider.min_prefix_tokens else 0
        return Tokens(total - read - written, read, written, 0, tokens.output)

    theirs = client_markers(sent)
    reach = {at: round(total * sent.size(at + 1) / max(1, sent.tokens)) for at in theirs}
    reach = {at: size for at, size in reach.items() if size >= provider.min_prefix_tokens}
    marked = max(reach.values(), default=0)
    long = max((size for at, size in reach.items() if any(theirs[at])), default=0)
    lifetime = (long == marked and provider.long_cache_ttl_seconds) or provider.cache_ttl_seconds
    if last and call.now > last.at + lifetime:  # Only the head could be warm, through other conversations.
        read = min(read, max((size for at, size in reach.items() if at < sent.head), default=0))
    read = min(read, total if provider.automatic_cache else marked)
    written = max(0, marked - read)
    return Tokens(total - read - written, read, written, max(0, long - read), tokens.output)
