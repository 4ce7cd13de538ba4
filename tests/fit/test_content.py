import json
import re

import pytest

from shared import wire
from workers.pipeline.fit import names

from .rig import GO, fitted, request, sent

LONG = "mcp__warehouse_" + "inventory_" * 6 + "list_items"
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
MARKER = {"cache_control": {"type": "ephemeral"}}


def using(dialect, name):
    """The turns and fields of a request that declares, has called and chooses a tool."""
    given = {"name": name}  # An input is the user's, whatever it holds.
    if dialect == "messages":
        turn = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": name, "input": given}]}
        return [GO, turn], {"tools": [{"name": name}], "tool_choice": {"type": "tool", "name": name}}
    if dialect == "chat":
        tool = {"type": "function", "function": {"name": name}}
        call = {"id": "a", "type": "function", "function": {"name": name, "arguments": json.dumps(given)}}
        return [GO, {"role": "assistant", "tool_calls": [call]}], {"tools": [tool], "tool_choice": tool}
    tool = {"type": "function", "name": name}
    call = {"type": "function_call", "call_id": "a", "name": name, "arguments": json.dumps(given)}
    return [{"type": "additional_tools", "tools": [tool]}, GO, call], {"tool_choice": tool}


@pytest.mark.parametrize("name", [LONG, "files.read", "天気"])
@pytest.mark.parametrize("dialect", ["messages", "chat", "responses"])
def test_a_refused_tool_name_has_one_alias_everywhere_and_comes_back(dialect, name):
    turns, fields = using(dialect, name)
    given = request(dialect, turns, **fields)

    result = fitted(given, "openai")

    [alias] = result.tool_aliases
    assert re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", alias)
    assert result.request.encode().count(alias.encode()) == 3
    assert names.restore(result.request.encode(), result.tool_aliases) == given.encode()


@pytest.mark.parametrize("pattern", ["[a-zA-Z0-9_-]{1,64}", "[a-z0-9_]{1,32}", r"\w{1,12}"])
def test_aliases_fit_the_rows_pattern_and_stay_apart(pattern):
    given = ("a.b", "a:b", "A-b.", LONG, LONG.replace("y_i", "y-i", 2))

    aliases = {name: names.alias(name, re.compile(pattern)) for name in given}

    assert len(set(aliases.values())) == len(given)
    assert all(re.fullmatch(pattern, alias) for alias in aliases.values())
    assert names.restore(wire.dumps({"name": aliases[LONG]}), {aliases[LONG]: LONG}) == wire.dumps({"name": LONG})


def schema_at(name, schema):
    return sent("messages", name, tools=[{"name": "find", "input_schema": schema}])["tools"][0]["input_schema"]


def test_a_choice_at_the_top_of_a_schema_keeps_every_field_and_says_the_rest():
    text = {"type": "string"}
    by_sku = {"properties": {"by": {"const": "sku"}, "sku": text}, "required": ["by", "sku"]}
    by_ean = {"properties": {"by": {"const": "ean"}, "ean": text}, "required": ["by", "ean"]}

    schema = schema_at("anthropic", {"oneOf": [{"$ref": "#/$defs/sku"}, by_ean], "$defs": {"sku": by_sku}})

    assert "oneOf" not in schema
    assert schema["type"] == "object"
    assert schema["properties"] == {"by": {"anyOf": [{"const": "sku"}, {"const": "ean"}]}, "sku": text, "ean": text}
    assert schema["required"] == ["by"]
    assert "oneOf" in schema["description"]


def test_refused_keywords_go_at_any_depth_but_fields_of_the_same_name_stay():
    fields = {"const": {"const": "a"}, "count": {"type": "integer", "exclusiveMinimum": 0}, "tags": {"type": "array"}}
    schema = {"$schema": "x", "type": "object", "properties": fields, "additionalProperties": False}

    assert schema_at("gemini", schema) == {
        "type": "object",
        "properties": {
            "const": {"enum": ["a"]},
            "count": {"type": "integer", "description": 'Must also satisfy: {"exclusiveMinimum":0}'},
            "tags": {"type": "array", "items": {}},
        },
    }
    assert schema_at("anthropic", schema) == schema


def test_a_developer_speaks_as_the_system_where_the_role_is_unknown():
    turns = [{"role": "developer", "content": "Be brief."}, GO]
    assert sent("chat", "deepseek", turns)["messages"][0] == {"role": "system", "content": "Be brief."}
    assert sent("chat", "openai", turns)["messages"] == turns


def test_a_later_system_message_stays_in_place_as_a_reminder():
    turns = [GO, {"role": "system", "content": "3 steps left."}, {"role": "system", "content": []}]
    reminder = {"type": "text", "text": "<system-reminder>\n3 steps left.\n</system-reminder>"}
    assert sent("messages", "anthropic:claude-sonnet-5", turns)["messages"] == [GO, GO | {"content": [reminder]}]
    assert sent("messages", "anthropic:claude-opus-5", turns)["messages"] == turns


def test_a_model_with_no_eyes_is_told_that_there_was_an_image():
    result = {"type": "tool_result", "tool_use_id": "a", "content": [IMAGE]}
    turns = [{"role": "user", "content": [result, IMAGE | MARKER]}]

    inner, outer = sent("messages", "minimax:MiniMax-M2", turns)["messages"][0]["content"]

    assert "image" in outer["text"]
    assert outer == inner["content"][0] | MARKER
    assert sent("messages", "minimax:MiniMax-M3", turns)["messages"] == turns
    chat = [{"role": "user", "content": [{"type": "text", "text": "See:"}, {"type": "image_url", "image_url": {}}]}]
    assert sent("chat", "deepseek", chat)["messages"][0]["content"] == f"See:\n\n{outer['text']}"
    assert sent("chat", "deepseek:deepseek-v4-flash", chat)["messages"] == chat


def test_a_marker_inside_a_result_moves_onto_it():
    result = {"type": "tool_result", "tool_use_id": "a", "content": [IMAGE]}
    turns = [{"role": "user", "content": [result | {"content": [IMAGE | MARKER]}]}]
    assert sent("messages", "anthropic", turns)["messages"][0]["content"] == [result | MARKER]


def test_reasoning_that_kedge_carried_for_another_target_is_left_out():
    own, carried = ({"type": "reasoning", "encrypted_content": text} for text in ("gAAA", "kedge1:x"))
    assert sent("responses", "openai", [GO, carried, own])["input"] == [GO, own]


@pytest.mark.parametrize("name", ["deepseek", "gemini", "minimax:MiniMax-M2"])
def test_each_fitted_request_extends_the_one_before(name):
    picture = {"role": "user", "content": [{"type": "image_url", "image_url": {}}]}
    turns = [{"role": "developer", "content": "Be brief."}, *using("chat", LONG)[0], picture] * 10
    whole = request("chat", turns)
    expected = wire.loads(fitted(whole, name).request.encode())["messages"]

    assert expected != turns
    for count in range(1, len(turns)):
        part = fitted(whole.with_turns(whole.turns[:count]), name).request
        assert [turn.value for turn in part.turns] == expected[:count]
