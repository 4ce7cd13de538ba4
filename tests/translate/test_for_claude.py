"""What OpenAI's clients send that Claude takes only in another form."""

import json

import pytest

from shared import sse
from tests.replies.streams import WHOLE, messages, payloads_of
from tests.translate.rig import answer, calling, relay, row, sent, user
from tests.translate.rig import request as request_of
from workers.pipeline.translate import Reply

PATCH = '*** Begin Patch\n+ "a"'
GRAMMAR = {"type": "grammar", "grammar": {"syntax": "lark", "definition": "start: PATCH"}}
CUSTOM = {"type": "custom", "custom": {"name": "run", "format": GRAMMAR}}
CALL = {"id": "a", "type": "custom", "custom": {"name": "run", "input": PATCH}}
USE = {"type": "tool_use", "id": "a", "name": "run", "input": {"input": PATCH}}


def test_a_chat_clients_custom_tool_is_a_function_of_one_text():
    body = sent("chat", "anthropic", [user("Go."), calling(CALL), answer("a")], tools=[CUSTOM], tool_choice=CUSTOM)

    [tool] = body["tools"]
    assert "start: PATCH" in tool["description"] and tool["input_schema"]["required"] == ["input"]
    assert (body["messages"][1]["content"], body["tool_choice"]) == ([USE], {"type": "tool", "name": "run"})


def test_its_call_comes_back_as_raw_text():
    arguments = json.dumps(USE["input"])
    stream = map(sse.named, messages([arguments[:12], arguments[12:]], calls=True))
    reply = Reply(request_of("chat", [user("Go.")], tools=[CUSTOM]), row("anthropic"), "m")

    chunks = payloads_of(relay("chat", "anthropic", stream, tools=[CUSTOM])[1])
    whole = reply.whole(WHOLE["messages"] | {"content": [USE], "stop_reason": "tool_use"})

    opening, rest = [call for chunk in chunks for call in chunk["choices"][0]["delta"].get("tool_calls", ())]
    assert opening == CALL | {"index": 0, "custom": {"name": "run", "input": ""}}
    assert rest == {"index": 0, "custom": {"input": PATCH}}
    assert whole["choices"][0]["message"]["tool_calls"] == [CALL]


@pytest.mark.parametrize("dialect", ["chat", "responses"])
@pytest.mark.parametrize(("model", "last"), [("claude-opus-5-6", "user"), ("claude-haiku-4-5", "assistant")])
def test_a_history_that_ends_with_the_model_asks_it_to_go_on_where_a_prefill_is_refused(dialect, model, last):
    turns = [{"role": "user", "content": "Go."}, {"role": "assistant", "content": "First,"}]

    given = sent(dialect, f"anthropic:{model}", turns)["messages"]

    assert (given[1]["content"][0]["text"], given[-1]["role"]) == ("First,", last)


def test_the_schema_of_a_reply_is_closed_and_its_bounds_are_put_in_words():
    schema = {"type": "object", "properties": {"minimum": {"type": "integer", "minimum": 1}}}
    form = {"type": "json_schema", "json_schema": {"schema": schema}}

    fitted = sent("chat", "anthropic", [user("Go.")], response_format=form)["output_config"]["format"]["schema"]

    described = {"type": "integer", "description": 'Must also satisfy: {"minimum":1}'}
    assert fitted == {"type": "object", "properties": {"minimum": described}, "additionalProperties": False}


@pytest.mark.parametrize(
    ("data", "source"),
    [
        ("JVBERi0x", {"type": "base64", "media_type": "application/pdf", "data": "JVBERi0x"}),
        ("data:text/csv;base64,77u/YSxi", {"type": "text", "media_type": "text/plain", "data": "a,b"}),
    ],
)
def test_a_bare_pdf_or_a_text_file_is_a_document(data, source):
    body = sent("responses", "anthropic", [user({"type": "input_file", "file_data": data})])

    assert body["messages"][0]["content"] == [{"type": "document", "source": source}]
