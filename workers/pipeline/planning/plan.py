"""The request for one target. `plan` is the list of stages that follow routing, in their order."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from shared.config.providers import Provider
from shared.dialects import CHAT, MESSAGES, RESPONSES, Dialect
from shared.wire import Json
from workers.pipeline.cache import breakpoints, markers
from workers.pipeline.cache.lifetimes import CostForecast
from workers.pipeline.cache.trail import Fingerprints, prints
from workers.pipeline.call import Call
from workers.pipeline.fit import fields, fit
from workers.pipeline.fit.lesson import NO_LESSON, Lesson, as_known
from workers.pipeline.history.chain import History
from workers.pipeline.history.request import Request
from workers.pipeline.planning import thinking, tools, writes
from workers.pipeline.planning.headers import forwarded_headers, forwarded_query
from workers.pipeline.target import Target
from workers.pipeline.translate import Ineligible, dialect_for, translate


class PlanOptions(Struct, frozen=True):
    """What can differ between two attempts on one target."""

    restore_tools: bool = True
    drop_thinking: bool = False
    forces_long: bool = False  # Write at the long lifetime, whatever the gaps say.
    kept: Mapping[int, Json] = {}  # Reasoning that the target needs back, by turn.
    lesson: Lesson | None = None  # In place of the stored one.


class Plan(Struct, frozen=True):
    target: Target
    request: Request
    action: str
    query: str
    headers: dict[str, str]  # Without the credential.
    dropped: tuple[str, ...]
    options: PlanOptions  # As they turned out: `restore_tools` says whether any were.
    source: History  # The client's request, with any restored tools.
    unmarked: History  # The request for the target, with only the client's markers.
    places: frozenset[int]  # Of every marker.
    long: bool  # The last of those has the long lifetime.
    forecast: CostForecast
    prints: Fingerprints
    lesson: Lesson
    tool_aliases: Mapping[str, str]  # From the name that the target knows to the client's.

    def __repr__(self) -> str:
        """The query and the headers may hold the caller's key."""
        return f"Plan({self.target.name})"


def plan(call: Call, target: Target, options: PlanOptions) -> Plan:
    """Raises `Ineligible` if the target cannot express the request."""
    lesson = options.lesson or call.snapshot.lessons.get(target.id, NO_LESSON)
    target = as_known(target, lesson, call.envelope.headers)
    provider = target.provider
    dialect = dialect_for(call.envelope.dialect, provider)
    _check_served(call, provider, dialect)
    style = provider.markers.get(dialect.name)
    forecast = call.forecast(target, has_long=style == "cache_control" or dialect is RESPONSES)
    betas = fields.betas(call.betas, provider) if dialect is MESSAGES else ""

    given, source = _with_tools(call, target, options)
    restores_tools = source is not call.history
    request = markers.strip(given, style, source.marked)
    translated = translate(request, provider, target.model, call.betas, options.kept)
    request = _with_affinity(translated.request, call, target)
    request = _asking_for_usage(request)
    request = _with_configured_fields(request, call, target)
    fitted = fit(request, target, lesson, call.tokens)
    request, betas = _with_thinking_mended(fitted.request, betas, provider, options)
    request = _with_top_marker_fitted(request, call, provider)
    has_moved = style and _has_moved(given, request)
    unmarked = call.history.rewritten(request, "unmarked") if has_moved else source.sent_as(request)
    placed = writes.place_markers(
        call, target, source, unmarked, forecast, restores_tools=restores_tools, forces_long=options.forces_long
    )

    return Plan(
        target=target,
        action=call.envelope.action,
        query=forwarded_query(call.envelope, target, dialect),
        headers=forwarded_headers(call.envelope, target, dialect, betas, call.shard),
        request=placed.request,
        dropped=tuple(dict.fromkeys(translated.dropped + fitted.dropped)),
        options=replace(options, restore_tools=restores_tools),
        source=source,
        unmarked=unmarked,
        places=placed.places,
        long=placed.long,
        forecast=forecast,
        prints=prints(source, call.betas),
        lesson=lesson,
        tool_aliases=fitted.tool_aliases,
    )


def _check_served(call: Call, provider: Provider, dialect: Dialect) -> None:
    if call.envelope.action == "compact" and dialect is not RESPONSES:
        raise Ineligible("/responses/compact needs a provider that speaks Responses")
    if need := fields.unserved(call.anchored, provider):
        raise Ineligible(f"does not serve {need}")


def _with_tools(call: Call, target: Target, options: PlanOptions) -> tuple[Request, History]:
    """The anchored request and the client's history, each with the conversation's tools if those are to be restored."""
    if options.restore_tools and (stored := _tools_to_restore(call, target)):
        anchored = tools.restore(call.anchored, stored)
        own = tools.restore(call.history.request, stored)
        if anchored and own:
            return anchored, History(own)
    return call.anchored, call.history


def _tools_to_restore(call: Call, target: Target) -> bytes | None:
    if not call.snapshot.tools or not call.trail or not target.provider.keeps_tools_when_off:
        return None
    warmth = call.trail.warmth.get(target.id)
    warm = warmth and warmth.toolset == call.trail.toolset and call.now < warmth.head_used_at + warmth.ttl
    bound = target.provider.binds_thinking and call.history.thinks
    return call.snapshot.tools.get(target.account) if warm or (bound and not call.trail.drops_thinking) else None


def _has_moved(before: Request, after: Request) -> bool:
    """Whether blocks or markers may stand elsewhere than they did."""
    same_head = all(before.fields.get(name) is after.fields.get(name) for name in ("system", "instructions", "tools"))
    return not (same_head and before.dialect is after.dialect and before.turns == after.turns)


def _with_affinity(request: Request, call: Call, target: Target) -> Request:
    name = target.provider.affinity_field
    if not name or request.get(name) or request.dialect is MESSAGES:
        return request
    return request.setting(**{name: call.shard})


def _asking_for_usage(request: Request) -> Request:
    options = request.get("stream_options")
    if request.dialect is not CHAT or not request.get("stream") or not isinstance(options, dict | None):
        return request
    return request.setting(stream_options=(options or {}) | {"include_usage": True})


def _with_configured_fields(request: Request, call: Call, target: Target) -> Request:
    return request.setting(**target.body) if target.body and not call.envelope.action else request


def _with_thinking_mended(
    request: Request, betas: str, provider: Provider, options: PlanOptions
) -> tuple[Request, str]:
    if options.drop_thinking and provider.binds_thinking and request.dialect is MESSAGES:
        return thinking.drop_unbound(request, betas, provider)
    return request, betas


def _with_top_marker_fitted(request: Request, call: Call, provider: Provider) -> Request:
    if request.get("cache_control") and not provider.takes_top_marker:
        return breakpoints.with_top_marker_on_block(call.history.rewritten(request, "fitted"))
    return request
