"""What is settled in the client's own dialect: the attribution line, call ids, and features that the target lacks.

Whatever needs no change stays the same object, and whatever is malformed is left for the provider to judge.
"""

import re
from collections.abc import Sequence
from typing import Any

from shared.dialects import MESSAGES
from shared.wire import objects
from workers.pipeline.history.request import Part, Request
from workers.pipeline.history.runs import by_runs
from workers.pipeline.translate import call_ids
from workers.pipeline.translate.rules import Ineligible, Rules, located, reading

# Its settings, rather than the whole line, since a proxy may have joined it to the next block.
_ATTRIBUTION = re.compile(r"^x-anthropic-billing-header:(?:(?: *[\w-]+=[^;\s]*;?)+ *|.*)[\r\n]*", re.MULTILINE)
_SCHEMA_FIELDS = ("output_config", "output_format", "response_format", "text")


def fields(request: Request, rules: Rules) -> Request:
    if rules.lacks:
        _check_fields(request, rules)
    name = request.dialect.system_field or "system"
    if rules.takes_attribution or not (system := request.fields.get(name)):
        return request
    cleaned = system.derive(_system)
    if cleaned is None:
        return request
    return request.setting(**{name: cleaned}) if cleaned.value else request.without(name)


def _check_fields(request: Request, rules: Rules) -> None:
    for name in _SCHEMA_FIELDS:
        if isinstance(value := request.get(name), dict):
            form = value.get("format", value)
            if isinstance(form, dict) and form.get("type") == "json_schema":
                with reading(name):
                    rules.require("output_schema")
    if "server_tools" in rules.lacks and request.dialect is MESSAGES:
        refuse_server_tools(request.get("tools"))


def refuse_server_tools(tools: Any) -> None:
    for index, tool in enumerate(objects(tools)):
        if tool.get("type") not in (None, "custom"):
            raise Ineligible(f"tools[{index}] is a server tool ({tool['type']})")


def _system(system: Part) -> Part | None:
    cleaned = _unattributed(system.value)
    return None if cleaned == system.value else Part(cleaned)


def _unattributed(content: Any) -> Any:
    """Claude Code's attribution line differs between conversations, so it spoils any cache that reads it."""
    if isinstance(content, str):
        return _ATTRIBUTION.sub("", content)
    if not isinstance(content, list):
        return content
    cleaned = []
    for block in content:
        said = block.get("text") if isinstance(block, dict) else None
        if not isinstance(said, str) or (rest := _unattributed(said)) == said:
            cleaned.append(block)
        elif rest.strip():
            cleaned.append(block | {"text": rest})
    return cleaned


def turns(request: Request, rules: Rules) -> list[Part | None]:
    """One for each of the client's turns: None where nothing is left of it."""
    fitted: list[Part | None] = list(request.turns)
    ids: list[str] = []
    for changes, calls in by_runs(request.turns, 0, _run, rules, instead_of=_turn):
        ids += calls
        for index, part in changes:
            fitted[index] = part
    if rules.call_ids and len(set(ids)) < len(ids):
        return call_ids.without_duplicates(fitted, rules)
    return fitted


def _run(run: Sequence[Part], start: int, rules: Rules) -> tuple[list[tuple[int, Part | None]], list[str]]:
    changes = []
    ids = list[str]()
    for index, turn in enumerate(run, start):
        try:
            changed, part, calls = turn.derive(_turn, rules)
        except Ineligible as fault:
            raise located(fault, f"{rules.client.history_field}[{index}]") from None
        ids += calls
        if changed:
            changes.append((index, part))
    return changes, ids


def _turn(turn: Part, rules: Rules) -> tuple[bool, Part | None, tuple[str, ...]]:
    """Whether the turn changes, what to, and its calls' ids. A part that held itself would be slow to free."""
    message = turn.value
    if not isinstance(message, dict):
        return False, None, ()
    content = message.get("content")
    if message.get("role") in ("system", "developer") and not rules.takes_attribution:
        content = _unattributed(content)
    if content != message.get("content"):
        if not content:
            return True, None, ()
        message = message | {"content": content}
    message = call_ids.renamed(message, rules.client, lambda call_id: call_ids.acceptable(call_id, rules))
    changed = message is not turn.value
    return changed, Part(message) if changed else None, call_ids.calls_in(message, rules.client)
