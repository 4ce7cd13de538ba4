"""The other fields of a request. Each is mapped, or named as dropped, or makes the target ineligible."""

from typing import Any

from shared.config.providers import Provider
from shared.dialects.errors import Refusal
from shared.wire import Json, objects
from workers.pipeline.fit import schemas
from workers.pipeline.fit.reasoning import BUDGETS, EFFORTS, nearest
from workers.pipeline.history.request import TURNS, Request
from workers.pipeline.translate.rules import Ineligible, Rules, reading

_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
_MAX_STOPS = 4
_MESSAGES_ONLY = ("mcp_servers", "container", "thread", "compaction")
_BOUNDS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems", "uniqueItems"),
)
# What Messages asks of the schema of a reply, and OpenAI does not.
_OUTPUT_SCHEMA = schemas.SchemaRules(frozenset(), frozenset(_BOUNDS), needs_items=False, closes_objects=True)
CHAT_ONLY = ("audio", "functions", "web_search_options")


def given_fields(request: Request, inexpressible: tuple[str, ...], dialect: str) -> Json:
    """The fields still to map. Each is popped as it is mapped, so what remains was dropped."""
    if request.fields.get("messages") is not TURNS or not request.turns:
        raise Refusal(400, "messages must be a list of at least one message.")
    handled = ("model", "messages", "tools", "cache_control")
    given = {
        name: part.value for name, part in request.fields.items() if part.value is not None and name not in handled
    }
    for name in inexpressible:
        if given.pop(name, []) != []:
            raise Ineligible(f"{name} cannot be expressed in {dialect}")
    return given


def _finish(fields: Json, given: Json, provider: Provider, dropped: list[str]) -> Json:
    dropped += [*given, *(fields.keys() & provider.refused_fields)]
    return {name: value for name, value in fields.items() if name not in provider.refused_fields}


def _limit(value: Any, stream: Any, provider: Provider) -> int:
    if type(value) is not int or value < 0:
        raise Refusal(400, "max_tokens must be a whole number, and not negative.")
    caps = (provider.max_output_tokens, None if stream else provider.max_unstreamed_tokens)
    return min(filter(None, (value or 1, *caps)))


def _nearest(effort: Any, provider: Provider) -> str | None:
    """The row's closest level. No other level stands in for `none`."""
    if effort in provider.efforts:
        return str(effort)
    return nearest(effort, provider.efforts) if provider.efforts and effort in EFFORTS[1:] else None


def for_chat(request: Request, provider: Provider, rules: Rules, dropped: list[str]) -> Json:
    given = given_fields(request, _MESSAGES_ONLY, "Chat Completions")
    given.pop("system", None)
    fields: Json = {name: given.pop(name) for name in ("temperature", "top_p", "stream") if name in given}
    fields |= rules.marker({"cache_control": request.get("cache_control")})
    if fields.get("stream"):
        fields["stream_options"] = {"include_usage": True}
    if "max_tokens" in given:
        fields[provider.max_tokens_field] = _limit(given.pop("max_tokens"), request.get("stream"), provider)
    with reading("stop_sequences"):
        if stops := given.pop("stop_sequences", None):
            fields["stop"] = stops[:_MAX_STOPS]
            dropped += [f"stop_sequences.{index}" for index in range(_MAX_STOPS, len(stops))]
    with reading("output_config"):
        output = {key: value for key, value in dict(given.pop("output_config", {})).items() if value is not None}
        if form := output.pop("format", None) or given.pop("output_format", None):
            schema = {"name": "output", "schema": form["schema"], "strict": _is_strict(form["schema"])}
            fields["response_format"] = {"type": "json_schema", "json_schema": schema}
    with reading("thinking"):
        if effort := _nearest(_effort(given, output), provider):
            fields["reasoning_effort"] = effort
            given.pop("thinking", None)
            output.pop("effort", None)
    dropped += [f"output_config.{key}" for key in output]
    if request.get("tools") and "tool_choice" in given:
        with reading("tool_choice"):
            fields |= _chat_choice(given.pop("tool_choice"), rules)
    return _finish(fields, given, provider, dropped)


def _effort(given: Json, output: Json) -> Any:
    thinking = given.get("thinking", {})
    if thinking.get("type") == "disabled":
        return "none"
    if "effort" in output or not (budget := thinking.get("budget_tokens")):
        return output.get("effort")
    return next((level for level in ("low", "medium") if budget <= BUDGETS[level]), "high")


def _is_strict(schema: Any) -> bool:
    """OpenAI enforces a schema only if every object is closed and requires all its properties, and refuses others."""
    if not isinstance(schema, dict):
        return all(map(_is_strict, objects(schema)))
    if schema.get("type") == "object" or "properties" in schema:
        properties = schema.get("properties", {})
        closed = schema.get("additionalProperties") is False and set(schema.get("required", ())) == set(properties)
        return closed and all(map(_is_strict, [*properties.values(), *schema.get("$defs", {}).values()]))
    return all(map(_is_strict, schema.values()))


def _chat_choice(choice: Json, rules: Rules) -> Json:
    kind = choice["type"]
    if kind in ("any", "tool"):
        rules.require("forced_tool_choice")
    if kind != "tool" and kind not in _CHOICES:
        raise Ineligible(f"is {kind}, which Chat Completions cannot express")
    chosen = _CHOICES.get(kind) or {"type": "function", "function": {"name": choice["name"]}}
    return {"tool_choice": chosen} | ({"parallel_tool_calls": False} if choice.get("disable_parallel_tool_use") else {})


def for_messages(request: Request, provider: Provider, rules: Rules, dropped: list[str]) -> Json:
    given = given_fields(request, CHAT_ONLY, "Messages")
    if given.pop("n", 1) != 1:
        raise Ineligible("n asks for several choices, which Messages cannot express")
    given.pop("stream_options", None)
    limit = given.pop("max_completion_tokens", given.pop("max_tokens", provider.default_max_tokens))
    fields: Json = {"max_tokens": _limit(limit, request.get("stream"), provider)}
    fields |= rules.marker({"cache_control": request.get("cache_control")})
    if "stream" in given:
        fields["stream"] = given.pop("stream")
    with reading("stop"):
        stops = given.pop("stop", [])
        stops = [stops] if isinstance(stops, str) else stops
        if visible := [stop for stop in stops if stop.strip()]:  # Messages refuses one of only white space.
            fields["stop_sequences"] = visible
        dropped += ["stop"] * (visible != stops)
    if user := given.pop("safety_identifier", None) or given.pop("user", None):
        fields["metadata"] = {"user_id": user}
    with reading("response_format"):
        if (kind := given.get("response_format", {"type": None})["type"]) == "json_schema":
            schema = given.pop("response_format")["json_schema"]["schema"]
            fields["output_config"] = {"format": {"type": "json_schema", "schema": schemas.fit(schema, _OUTPUT_SCHEMA)}}
        elif kind == "text":
            del given["response_format"]
    if request.get("tools"):
        with reading("tool_choice"):
            fields |= _messages_choice(given.pop("tool_choice", "auto"), given.pop("parallel_tool_calls", True), rules)
    _think(fields, given, provider)
    if "thinking" not in fields:
        with reading("temperature"):
            if "temperature" in given:  # Recent models refuse `top_p` beside it.
                fields["temperature"] = min(given.pop("temperature"), 1)
            elif "top_p" in given:
                fields["top_p"] = given.pop("top_p")
    return _finish(fields, given, provider, dropped)


def _messages_choice(choice: Any, parallel: Any, rules: Rules) -> Json:
    if isinstance(choice, str):
        chosen: Json = {"type": {chat: messages for messages, chat in _CHOICES.items()}.get(choice)}
    else:
        kind = choice["type"]
        chosen = {"type": "tool", "name": choice[kind]["name"]} if kind in ("function", "custom") else {}
    if not chosen.get("type"):
        raise Ineligible("is of a kind that Messages cannot express")
    if chosen["type"] in ("any", "tool"):
        rules.require("forced_tool_choice")
    if not parallel and chosen["type"] != "none":
        chosen["disable_parallel_tool_use"] = True
    return {} if chosen == {"type": "auto"} else {"tool_choice": chosen}


def _think(fields: Json, given: Json, provider: Provider) -> None:
    effort: Any = given.get("reasoning_effort")
    if effort not in EFFORTS[1:] or fields.get("tool_choice", {}).get("type") in ("any", "tool"):
        return
    budget = min(BUDGETS[effort], fields["max_tokens"] * 3 // 4)
    if provider.thinking == "adaptive":
        fields["thinking"] = {"type": "adaptive"}
        if level := _nearest(effort, provider):
            fields.setdefault("output_config", {})["effort"] = level
    elif provider.thinking == "budget" and budget >= BUDGETS["minimal"]:
        fields["thinking"] = {"type": "enabled", "budget_tokens": budget}
    if "thinking" in fields:
        del given["reasoning_effort"]
