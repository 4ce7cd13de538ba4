"""How much of the request for one target to write to its cache. A write that nothing reads costs more than none."""

from workers.pipeline.cache import stability
from workers.pipeline.call import Call
from workers.pipeline.history.chain import History
from workers.pipeline.target import USUAL_RATIOS, Target


def lengths(call: Call, target: Target, sent: History, *, restores_tools: bool, long: bool) -> list[int]:
    """In blocks of the request as it is sent, longest first."""
    if call.history.is_partial:
        return [len(sent.blocks)]
    if call.trail and call.trail.had_tools and call.history.shape == "no-tools":
        # The conversation's own cache has other tools, or another `tool_choice`: these messages start a new one.
        same_cache = restores_tools and not target.provider.tool_choice_breaks_cache
        return [len(sent.blocks) if same_cache else sent.head]
    rates = target.rates(call.tokens) or USUAL_RATIOS
    worthwhile = stability.worth_writing(call.snapshot.outlook, rates, long=long)
    found = [same_length(length, call.history, sent) for length in worthwhile]
    warm = call.warmth(target, call.history.toolset)
    if warm and found[0] <= warm.written < len(sent.blocks):  # To read it takes a marker, and costs no write.
        return [warm.written + 1, *found]
    return found


def same_length(length: int, history: History, other: History) -> int:
    """Translation can split and join blocks, so this counts from the nearer end of the messages."""
    if length < history.head:
        return length if length <= 0 or other.head == history.head else 0
    after_head = length - history.head
    rest = len(history.blocks) - length
    if after_head < rest:
        return min(other.head + after_head, len(other.blocks) - 1)
    return max(other.head, len(other.blocks) - rest)
