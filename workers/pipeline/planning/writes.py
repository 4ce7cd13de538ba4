"""How much of the request for one target to write to its cache. A write that nothing reads costs more than none."""

from workers.pipeline.cache import breakpoints, stability
from workers.pipeline.cache.breakpoints import MarkerSpec, Placed
from workers.pipeline.cache.lifetimes import CostForecast
from workers.pipeline.call import Call
from workers.pipeline.history.chain import History
from workers.pipeline.target import USUAL_RATIOS, Target


def place_markers(
    call: Call,
    target: Target,
    source: History,
    unmarked: History,
    forecast: CostForecast,
    *,
    restores_tools: bool,
    forces_long: bool,
) -> Placed:
    """Choose how much to write and for how long. Only a cold write can move to the long lifetime."""
    style = target.provider.markers.get(unmarked.request.dialect.name)
    if not style or call.envelope.action:
        return Placed(unmarked.request)
    warm = call.warmth(target, source.toolset)
    must_be_long = forces_long or _was_long(call, target)
    longest, *shorter = _lengths(call, target, unmarked, restores_tools=restores_tools, long=must_be_long)
    is_cold_write = not warm and not call.is_one_off and longest > unmarked.head
    has_long = bool(forecast.long)
    spec = MarkerSpec(
        style=style,
        minimum=target.provider.min_prefix_tokens,
        long=has_long and (must_be_long or (is_cold_write and forecast.pays_to_write_long())),
        through=longest,
        previous=warm.written if warm else None,
        safer=shorter,
    )
    return breakpoints.place(unmarked, spec)


def _was_long(call: Call, target: Target) -> bool:
    """A break that leaves nothing warm starts a new cache, whose lifetime is chosen afresh."""
    left = call.trail.warmth.get(target.id) if call.trail else None
    if not left or not left.long:
        return False
    return not call.is_break or call.warmth(target, call.history.toolset) is not None


def _lengths(call: Call, target: Target, sent: History, *, restores_tools: bool, long: bool) -> list[int]:
    """In blocks of the request as it is sent: the longest prefix that pays, then shorter ones that are safer."""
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
