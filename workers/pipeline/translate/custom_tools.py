"""OpenAI's custom tools take raw text. For another model, each is a function with one string parameter."""

from shared.wire import Json
from workers.pipeline.translate.content import tool_input
from workers.pipeline.translate.rules import text

TEXT_PARAMETER = "input"
_TEXT_SCHEMA = {
    "type": "object",
    "properties": {TEXT_PARAMETER: {"type": "string", "description": "The tool's whole input, as raw text."}},
    "required": [TEXT_PARAMETER],
}


def as_function(description: str | None, grammar: Json) -> Json:
    """Its description and parameters."""
    if grammar.get("definition"):
        rule = f"`{TEXT_PARAMETER}` must follow this {grammar.get('syntax', '')} grammar:\n{grammar['definition']}"
        description = f"{description}\n\n{rule}" if description else rule
    return {"description": description, "parameters": _TEXT_SCHEMA}


def wrapped(given: str) -> Json:
    return {TEXT_PARAMETER: text(given)}


def unwrapped(arguments: str) -> str:
    """A model may name the parameter as it likes, or send the text bare."""
    given = tool_input(arguments)
    texts = [value for value in given.values() if isinstance(value, str)]
    return texts[0] if len(texts) == 1 else str(given.get(TEXT_PARAMETER, arguments))
