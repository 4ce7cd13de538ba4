"""Decides where a request's cache markers go, and with which lifetime."""

from collections.abc import Iterator, Sequence
from itertools import islice, takewhile

from msgspec import Struct

from shared.config.providers import MarkerStyle
from shared.dialects import MESSAGES
from workers.pipeline.cache import markers
from workers.pipeline.cache.markers import LAST_TOOL, is_long
from workers.pipeline.history.blocks import MEDIA_TYPES, SYSTEM_ROLES, TEXT_TYPES, result_field
from workers.pipeline.history.chain import History
from workers.pipeline.history.request import Request

MAX_BREAKPOINTS = 4
LOOKBACK = 20  # Positions that a marker searches for an earlier write, its own included.
ESTIMATE_SLACK = 1.5  # A marker below the minimum wastes a slot, but a missing one costs money.


class MarkerSpec(Struct, frozen=True):
    style: MarkerStyle
    minimum: int  # Tokens.
    long: bool
    through: int  # Blocks worth writing. With 0 that is the tools alone, and below it nothing.
    previous: int | None = None  # The block at which this conversation was last written.
    safer: Sequence[int] = ()  # Fewer blocks, which are likelier to be sent again.


class Placed(Struct, frozen=True):
    request: Request
    places: frozenset[int] = frozenset()  # Of every marker, the client's too.
    long: bool = False  # The last one's lifetime.


def client_markers(history: History) -> dict[int, list[bool]]:
    """For each place that the client marked, whether each marker there is long."""
    found = {LAST_TOOL: [is_long(marker) for tool in history.tools for marker in tool.markers]}
    for start, end in [(0, history.starts[0]), *(history.starts[turn : turn + 2] for turn in history.marked)]:
        found |= {at: list(map(is_long, history.blocks[at].markers)) for at in range(start, end)}
    if top := history.request.get("cache_control"):
        found.setdefault(_place_of_top_marker(history), []).append(is_long(top))
    return {place: lifetimes for place, lifetimes in found.items() if lifetimes}


def with_top_marker_on_block(history: History) -> Request:
    request = history.request.without("cache_control")
    at = _place_of_top_marker(history)
    if at == LAST_TOOL:  # There is no message, which the provider will refuse.
        return request
    return markers.mark(request, history, at, "cache_control", long=any(client_markers(history)[at]))


def _place_of_top_marker(history: History) -> int:
    blocks = reversed(range(len(history.blocks)))
    return next((n for n in blocks if history.blocks[n].markable or history.blocks[n].kind == "call"), LAST_TOOL)


def place(history: History, spec: MarkerSpec) -> Placed:
    if history.tokens * ESTIMATE_SLACK < spec.minimum and not spec.long and not history.marked:
        return Placed(history.request)
    return (_place_controls if spec.style == "cache_control" else _place_beside_implicit)(history, spec)


def _place_controls(history: History, spec: MarkerSpec) -> Placed:
    """Anthropic's way: nothing is written but at a marker."""
    theirs = client_markers(history)
    room = MAX_BREAKPOINTS - sum(map(len, theirs.values()))
    ours = _first_new(_candidates(history, spec), theirs, room)
    # Lifetimes never rise along the prompt, so all that lies before a long marker is long.
    last_long = max((at for at, lifetimes in theirs.items() if any(lifetimes)), default=LAST_TOOL - 1)
    long_through = len(history.blocks) if spec.long else last_long
    rising = [
        at for at, longs in theirs.items() if not all(longs) and (at < long_through or longs != sorted(longs)[::-1])
    ]
    request = markers.lengthen(history, rising)
    if spec.long and isinstance(top := request.get("cache_control"), dict):
        request = request.setting(cache_control=top | {"ttl": "1h"})
    for at in ours:
        request = markers.mark(request, history, at, spec.style, long=at <= long_through)
    places = frozenset([*theirs, *ours])
    return Placed(request, places, bool(places) and max(places) <= long_through)


def _place_beside_implicit(history: History, spec: MarkerSpec) -> Placed:
    """OpenAI's way: the newest block is written unless the request says otherwise, and one lifetime holds for all."""
    theirs = client_markers(history)
    request = history.request
    given = request.get("prompt_cache_options")
    options = dict(given) if isinstance(given, dict) else {}
    # The implicit write can be turned off only if a marker can take its place, or nothing is worth writing.
    is_worthless = spec.through < 0 or history.size(spec.through) < spec.minimum
    replaceable = is_worthless or next(_candidates(history, spec), None) is not None
    if spec.through < len(history.blocks) and history.tokens * ESTIMATE_SLACK >= spec.minimum and replaceable:
        options.setdefault("mode", "explicit")
    if spec.long:
        options["ttl"] = markers.LONG[spec.style]
    implicit = [] if options.get("mode") == "explicit" else [_implicit_place(history)]
    taken = theirs | {at: [False] for at in implicit}
    ours = _first_new(_candidates(history, spec), taken, MAX_BREAKPOINTS - sum(map(len, taken.values())))
    for at in ours:
        request = markers.mark(request, history, at, spec.style, long=spec.long)
    if options:
        request = request.setting(prompt_cache_options=options)
    return Placed(request, frozenset([*taken, *ours]), is_long(options))


def _implicit_place(history: History) -> int:
    """Unmarked, a developer message after the user's is neither written nor looked for. Claude Code ends in one."""
    places = reversed(range(history.head, len(history.blocks)))
    return next((at for at in places if not _is_system(history, at)), len(history.blocks) - 1)


def _is_system(history: History, at: int) -> bool:
    return history.blocks[at].role in SYSTEM_ROLES


def _first_new(candidates: Iterator[int], taken: dict[int, list[bool]], room: int) -> list[int]:
    chosen: list[int] = []
    while len(chosen) < room and (at := next(candidates, None)) is not None:
        if at not in taken and at not in chosen:
            chosen.append(at)
    return chosen


def _candidates(history: History, spec: MarkerSpec) -> Iterator[int]:
    """Places that can carry a marker, the most useful first."""

    def carriers(index: int) -> Iterator[int]:
        large = takewhile(
            lambda at: history.size(at + 1) * ESTIMATE_SLACK >= spec.minimum, range(index, LAST_TOOL - 1, -1)
        )
        return (at for at in large if _can_carry(history, at, spec.style))

    def at_or_before(index: int) -> Iterator[int]:
        return islice(carriers(index), 1)

    newest = spec.through - 1
    yield from at_or_before(newest)
    previous = spec.previous
    if previous is not None and previous < newest and not _looks_back_to(previous, history, spec):
        yield from at_or_before(previous)
    if previous is None and _needs_exact_marker(history, spec):  # An earlier call may have written up to these.
        yield from islice(carriers(newest), 1, 3)
    for length in spec.safer:
        yield from at_or_before(length - 1)
    yield from at_or_before(min(history.head - 1, newest))
    # A turn is complete where the user speaks after an answer, and clients rewind to these. OpenAI finds them itself.
    completed = (at for at in reversed(history.answers) if at < newest and spec.style == "cache_control")
    for at in islice(completed, 1):
        yield from at_or_before(at)
    yield from at_or_before(min(LAST_TOOL, newest))
    if previous is None and newest >= history.head:
        yield from at_or_before(newest - 1)  # Calls that fan out from a cold history differ in their last block.
    for at in completed:
        yield from at_or_before(at)


def _looks_back_to(previous: int, history: History, spec: MarkerSpec) -> bool:
    if spec.style == "prompt_cache_breakpoint" and previous >= history.head and _is_system(history, previous):
        return False
    positions = sum(block.positions for block in history.blocks[previous + 1 : spec.through])
    return positions < LOOKBACK - 1 and not _needs_exact_marker(history, spec)


def _needs_exact_marker(history: History, spec: MarkerSpec) -> bool:
    """OpenAI looks back only from its implicit marker, which is off where the newest block is not worth writing."""
    return spec.style == "prompt_cache_breakpoint" and spec.through < len(history.blocks)


def _can_carry(history: History, at: int, style: MarkerStyle) -> bool:
    if history.request.dialect is MESSAGES:
        return history.blocks[at].markable if at >= 0 else any(tool.markable for tool in history.tools)
    if not 0 <= history.turn_of(at) < len(history.request.turns) or not history.blocks[at].markable:
        return False
    block = history.blocks[at]
    if block.role == "assistant" and style == "prompt_cache_breakpoint":
        return False
    # In these dialects a marker sits on a content part, so a result needs one that can hold it.
    last = block.part.value.get(result_field(block.part.value)) if block.kind == "result" else [block.part.value]
    if isinstance(last, list) and last and isinstance(last[-1], dict):
        return last[-1].get("type") in (*TEXT_TYPES, *MEDIA_TYPES) and last[-1].get("text") != ""
    return isinstance(last, str) and bool(last.strip())
