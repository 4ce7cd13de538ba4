"""The other fields of a Chat Completions request, under their names in Responses."""

from typing import Any

from shared.config.providers import Provider
from shared.wire import Json
from workers.pipeline.history.request import Request
from workers.pipeline.translate import settings
from workers.pipeline.translate.rules import Ineligible, reading

_SAME = (
    *("stream", "temperature", "top_p", "metadata", "service_tier", "user", "safety_identifier"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
)


def for_responses(request: Request, provider: Provider, dropped: list[str]) -> Json:
    given = settings.given_fields(request, settings.CHAT_ONLY, "Responses")
    if given.pop("n", 1) != 1:
        raise Ineligible("n asks for several choices, which Responses cannot express")
    given.pop("stream_options", None)
    if not given.get("store"):
        given.pop("store", None)
    # Responses stores a prompt unless it is told not to, and the client did not ask for that.
    fields: Json = {"store": False, "include": ["reasoning.encrypted_content"]}
    fields |= {name: given.pop(name) for name in _SAME if name in given}
    if limit := given.pop("max_completion_tokens", given.pop("max_tokens", None)):
        fields["max_output_tokens"] = limit
    if provider.efforts and "reasoning_effort" in given:
        fields["reasoning"] = {"effort": given.pop("reasoning_effort")}
    if "response_format" in given:
        with reading("response_format"):
            fields["text"] = {"format": flattened(given.pop("response_format"))}
    if "verbosity" in given:
        fields.setdefault("text", {})["verbosity"] = given.pop("verbosity")
    if request.get("tools") and "tool_choice" in given:
        with reading("tool_choice"):
            fields["tool_choice"] = _choice(given.pop("tool_choice"))
    if request.get("tools") and "parallel_tool_calls" in given:
        fields["parallel_tool_calls"] = given.pop("parallel_tool_calls")
    dropped += given
    return fields


def flattened(holder: Json) -> Json:
    """Chat nests a thing's fields under the name of its type, and Responses does not."""
    kind = holder.get("type") or "function"
    return {"type": kind, **holder.get(kind, {})}


def _choice(choice: Any) -> str | Json:
    if isinstance(choice, str):
        return choice
    flat = flattened(choice)
    return flat | {"tools": list(map(flattened, flat["tools"]))} if "tools" in flat else flat
