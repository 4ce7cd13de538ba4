"""The other fields of a Responses request, under their names in Chat Completions."""

from typing import Any

from shared.wire import Json
from workers.pipeline.history.request import Request
from workers.pipeline.translate.responses_to_messages.tools import flat_name
from workers.pipeline.translate.rules import Ineligible, reading

_HELD = ("previous_response_id", "conversation", "prompt", "background")
_HANDLED = ("model", "input", "instructions", "tools", "store", "include", "stream_options")
_RENAMED = {
    "stream": "stream",
    "temperature": "temperature",
    "top_p": "top_p",
    "user": "user",
    "safety_identifier": "user",
    "max_output_tokens": "max_tokens",
}


def refuse_held_state(request: Request) -> None:
    """To ignore one of these would lose history in silence."""
    for name in _HELD:
        if request.get(name):
            raise Ineligible(f"{name} needs a provider that speaks Responses; send the whole history in input instead")


def as_chat(request: Request, dropped: list[str], *, has_tools: bool) -> Json:
    given = {name: request.get(name) for name in request.fields if name not in _HANDLED}
    given = {name: value for name, value in given.items() if value is not None and name not in _HELD}
    fields = {new: given.pop(old) for old, new in _RENAMED.items() if old in given}
    with reading("reasoning"):
        if effort := given.pop("reasoning", {}).get("effort"):
            fields["reasoning_effort"] = effort
    with reading("text"):
        style = dict(given.pop("text", {}))
        form = style.pop("format", None)
        if form and form["type"] != "text":
            fields["response_format"] = _format(form)
        dropped += [f"text.{key}" for key in style if style[key]]
    with reading("tool_choice"):
        choice = _choice(given.pop("tool_choice", "auto"))
        if not has_tools and choice not in ("auto", "none"):
            raise Ineligible("asks for a call, and none of the tools can run on this provider")
    is_parallel = given.pop("parallel_tool_calls", True)
    if has_tools and choice != "auto":
        fields["tool_choice"] = choice
    if has_tools and not is_parallel:
        fields["parallel_tool_calls"] = False
    dropped += given
    return fields


def _format(form: Json) -> Json:
    if form["type"] != "json_schema":
        return form
    return {"type": "json_schema", "json_schema": {key: form[key] for key in form if key != "type"}}


def _choice(choice: Any) -> str | Json:
    if isinstance(choice, str):
        return choice
    if choice["type"] not in ("function", "custom"):
        raise Ineligible(f"is {choice['type']}, which only Responses can express")
    return {"type": "function", "function": {"name": flat_name(choice.get("namespace"), choice["name"])}}
