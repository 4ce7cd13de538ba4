"""The request for one target. `plan` is the list of stages that follow routing, in their order."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from shared.wire import Json
from workers.pipeline.cache import breakpoints, markers
from workers.pipeline.cache.breakpoints import Placed, Wish
from workers.pipeline.cache.lifetimes import Outlook
from workers.pipeline.cache.trail import Prints, prints
from workers.pipeline.call import Call
from workers.pipeline.history.chain import History
from workers.pipeline.history.request import Request
from workers.pipeline.planning import thinking, tools
from workers.pipeline.planning.headers import headers, url
from workers.pipeline.target import Target
from workers.pipeline.translate import dialect_for, translate


@dataclass(frozen=True)
class Choices:
    """What can differ between two attempts on one target."""

    restore_tools: bool = True
    drop_thinking: bool = False
    long: bool = False  # Write at the long lifetime, whatever the gaps say.
    kept: Mapping[int, Json] = field(default_factory=dict)  # Reasoning that the target needs back, by turn.


@dataclass(frozen=True)
class Plan:
    target: Target
    request: Request
    headers: dict[str, str] = field(repr=False)
    dropped: tuple[str, ...]
    choices: Choices  # As they turned out: `restore_tools` says whether any were.
    source: History  # The client's request, with any restored tools.
    unmarked: History  # The request for the target, with only the client's markers.
    places: frozenset[int]  # Of every marker.
    long: bool
    outlook: Outlook
    url: str
    prints: Prints


def plan(call: Call, target: Target, choices: Choices) -> Plan:
    """Raises `Ineligible` if the target cannot express the request."""
    provider = target.provider
    dialect = dialect_for(call.envelope.dialect, provider)
    style = provider.markers.get(dialect)
    outlook = call.outlook(target, has_long=style == "cache_control" or dialect == "responses")
    betas = call.betas if dialect == call.envelope.dialect else ""

    given, source = _with_tools(call, target) if choices.restore_tools else (call.anchored, call.history)
    choices = replace(choices, restore_tools=source is not call.history)
    request = markers.strip(given, style, source.marked)
    translated = translate(request, provider, target.model, call.betas, choices.kept)
    request = _asking_for_usage(_with_affinity(translated.request, call, target))
    if choices.drop_thinking and provider.binds_thinking and dialect == "messages":
        request, betas = thinking.drop_unbound(request, betas)
    unmarked = History(request) if style and _has_moved(given, request) else source.sent_as(request)
    placed = Placed(request)
    if style and not call.envelope.action:
        through, warm = _worth_writing(call, target, unmarked, choices), call.warmth(target, source.toolset)
        is_cold_write = not warm and not call.is_one_off and through == len(unmarked.blocks)
        long = choices.long or _was_long(call, target) or (is_cold_write and outlook.pays_to_write_long())
        wish = Wish(
            style, provider.min_prefix_tokens, long and bool(outlook.long), through, warm.written if warm else None
        )
        placed = breakpoints.place(unmarked, wish)

    return Plan(
        target=target,
        url=url(call.envelope, target, dialect),
        headers=headers(call.envelope, target, dialect, betas, call.shard),
        request=placed.request,
        dropped=translated.dropped,
        choices=choices,
        source=source,
        unmarked=unmarked,
        places=placed.places,
        long=placed.long,
        outlook=outlook,
        prints=prints(source, call.betas),
    )


def _with_tools(call: Call, target: Target) -> tuple[Request, History]:
    """The anchored request and the client's history, each with the conversation's tools if those are to be restored."""
    stored = _tools_to_restore(call, target)
    if (
        stored
        and (request := tools.restore(call.anchored, stored))
        and (own := tools.restore(call.history.request, stored))
    ):
        return request, History(own)
    return call.anchored, call.history


def _tools_to_restore(call: Call, target: Target) -> bytes | None:
    if not call.tools or not call.trail or not target.provider.keeps_tools_when_off:
        return None
    warmth = call.trail.warmth.get(target.id)
    warm = warmth and warmth.toolset == call.trail.toolset and call.now < warmth.head_used_at + warmth.ttl
    bound = target.provider.binds_thinking and call.history.thinks
    return call.tools.get(target.account) if warm or (bound and not call.trail.drops_thinking) else None


def _worth_writing(call: Call, target: Target, history: History, choices: Choices) -> int:
    """How many blocks. A write that nothing reads costs more than no write."""
    if call.trail and call.trail.had_tools and call.history.shape == "no-tools":
        # The conversation's own cache has other tools, or another `tool_choice`: these messages start a new one.
        same_cache = choices.restore_tools and not target.provider.tool_choice_breaks_cache
        return len(history.blocks) if same_cache else history.head
    if not call.is_one_off:
        return len(history.blocks)
    outlook, waits = call.outlook(target, has_long=False), call.gaps["one-off"]
    read_again = waits.beyond(0) - waits.beyond(outlook.short)
    if read_again * (outlook.rates.write - outlook.rates.read) > outlook.rates.write - outlook.rates.input:
        return len(history.blocks)
    return max(history.head, len(history.blocks) - 1) if call.is_shared else history.head


def _has_moved(before: Request, after: Request) -> bool:
    """Whether blocks or markers may stand elsewhere than they did."""
    same_head = all(before.fields.get(name) is after.fields.get(name) for name in ("system", "instructions", "tools"))
    return not (same_head and before.dialect == after.dialect and before.turns == after.turns)


def _was_long(call: Call, target: Target) -> bool:
    return call.trail is not None and target.id in call.trail.warmth and call.trail.warmth[target.id].long


def _with_affinity(request: Request, call: Call, target: Target) -> Request:
    name = target.provider.affinity_field
    if not name or request.get(name) or request.dialect == "messages":
        return request
    return request.setting(**{name: call.shard})


def _asking_for_usage(request: Request) -> Request:
    options = request.get("stream_options")
    if request.dialect != "chat" or not request.get("stream") or not isinstance(options, dict | None):
        return request
    return request.setting(stream_options=(options or {}) | {"include_usage": True})
