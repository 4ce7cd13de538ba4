"""Thinking modes and efforts, and the settings that a model refuses beside them."""

from collections.abc import Sequence
from typing import Any, get_args

from shared.config.providers import Effort, Provider
from shared.dialects import CHAT, MESSAGES, RESPONSES
from shared.wire import Json, objects
from workers.pipeline.fit import fields, limits
from workers.pipeline.history.request import Request

EFFORTS = get_args(Effort)
EFFORT_PATHS = {MESSAGES: "output_config.effort", CHAT: "reasoning_effort", RESPONSES: "reasoning.effort"}
BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 24576, "max": 31999}
LEAST_BUDGET = 1024


def fit(request: Request, provider: Provider, dropped: list[str]) -> Request:
    if request.dialect is MESSAGES and isinstance(request.get("thinking"), dict):
        request = _with_thinking(request, provider, dropped)
    path = EFFORT_PATHS[request.dialect]
    effort = fields.read(request, path)
    if provider.efforts and effort in EFFORTS and effort not in provider.efforts:
        request = fields.write(request, path, nearest(effort, provider.efforts))
    if request.dialect is CHAT and request.get("tools") and (effort or provider.reasons_by_default):
        request = fields.override(request, provider.fields_with_tools, dropped)
    if forces_a_call(request):
        request = fields.override(request, provider.fields_with_forced_call, dropped)
    if provider.refused_with_reasoning and _reasons(request, provider):
        request = fields.drop(request, provider.refused_with_reasoning, dropped)
    return request


def nearest(effort: str, taken: Sequence[str]) -> str:
    """Of two as near, the lower. `none` stands in for no other level, unless it is all there is."""
    levels = [level for level in EFFORTS[1:] if level in taken]
    return min(levels, key=lambda level: abs(EFFORTS.index(level) - EFFORTS.index(effort)), default="none")


def _reasons(request: Request, provider: Provider) -> bool:
    if request.dialect is MESSAGES:
        return fields.read(request, "thinking.type") in ("enabled", "adaptive")
    effort = fields.read(request, EFFORT_PATHS[request.dialect])
    return effort != "none" if effort else provider.reasons_by_default


def forces_a_call(request: Request) -> bool:
    choice = request.get("tool_choice")
    kind = choice.get("type") if isinstance(choice, dict) else choice
    return kind in ("any", "required", "tool", "function", "custom")


def _with_thinking(request: Request, provider: Provider, dropped: list[str]) -> Request:
    given = request.get("thinking")
    asked = str(given.get("type"))
    kind = provider.thinking_types.get(asked, asked)
    thinking: Json | None = given
    if kind == "enabled":
        thinking = _budgeted(request, given)
    elif kind == "adaptive" and asked != kind:
        thinking = fields.without(given, "budget_tokens") | {"type": kind}
        if not fields.read(request, EFFORT_PATHS[MESSAGES]):
            request = fields.write(request, EFFORT_PATHS[MESSAGES], _effort_for(given.get("budget_tokens")))
    elif asked != kind:
        thinking = {"type": kind} if kind else None
    if thinking is None:
        dropped.append("thinking")
        return without_thinking(request)
    return request if thinking == given else request.setting(thinking=thinking)


def _effort_for(budget: Any) -> str:
    return next((level for level in ("low", "medium") if type(budget) is int and budget <= BUDGETS[level]), "high")


def _budgeted(request: Request, given: Json) -> Json | None:
    """None where there is no room to think, or a call is forced, which a budget does not allow."""
    limit = limits.asked(request)
    if given["type"] == "enabled":
        budget = given.get("budget_tokens")
        if type(budget) is not int or not limit or budget < limit:
            return given
    elif forces_a_call(request):
        return None
    else:
        budget = BUDGETS.get(str(fields.read(request, EFFORT_PATHS[MESSAGES])), BUDGETS["high"])
    if limit:
        budget = min(budget, limit * 3 // 4)
    return given | {"type": "enabled", "budget_tokens": budget} if budget >= LEAST_BUDGET else None


def without_thinking(request: Request) -> Request:
    """Clearing old thinking is refused where there is to be none."""
    edits = objects(fields.read(request, "context_management.edits"))
    kept = [edit for edit in edits if not str(edit.get("type")).startswith("clear_thinking")]
    if kept != edits:
        request = fields.override(request, {"context_management.edits": kept or None}, [])
    return request.without("thinking")
