"""The tools that a request declares, wherever its dialect keeps their names and schemas."""

import re
from typing import Any, NamedTuple

from shared.config.providers import Provider
from workers.pipeline.fit import names, schemas
from workers.pipeline.fit.schemas import SchemaRules
from workers.pipeline.history.request import Part, Request


class ToolRules(NamedTuple):
    names: re.Pattern[str] | None
    schemas: SchemaRules

    @classmethod
    def of(cls, provider: Provider) -> "ToolRules":
        top = provider.refused_at_schema_top
        rules = SchemaRules(top, provider.refused_schema_keywords, provider.arrays_need_items)
        return cls(provider.tool_name_pattern, rules)


def fit(request: Request, provider: Provider, aliases: dict[str, str]) -> Request:
    rules = ToolRules.of(provider)
    for name in ("tools", "tool_choice"):
        if name in request.fields and (changed := request.fields[name].derive(_field, rules)):
            request = request.setting(**{name: changed[0]})
            aliases |= changed[1]
    return request


def _field(part: Part, rules: ToolRules) -> tuple[Part, dict[str, str]] | None:
    aliases: dict[str, str] = {}
    value = fitted(part.value, rules, aliases)
    return None if value == part.value else (Part(value), aliases)


def fitted(value: Any, rules: ToolRules, aliases: dict[str, str]) -> Any:
    """A list of tools, a choice among them, or a turn that calls or declares some."""
    value = _with_schemas(value, rules.schemas)
    return names.aliased(value, rules.names, aliases) if rules.names else value


def _with_schemas(value: Any, rules: SchemaRules) -> Any:
    if isinstance(value, list):
        return [_with_schemas(item, rules) for item in value]
    if not isinstance(value, dict):
        return value
    changes = {key: _with_schemas(value[key], rules) for key in ("function", "tools") if key in value}
    for key in ("input_schema", "parameters"):
        if isinstance(value.get(key), dict):
            changes[key] = schemas.fit(value[key], rules)
    return value | changes
