import re

import pytest

from shared import wire
from shared.config.settings import Config
from shared.dialects import DIALECTS, RESPONSES
from shared.dialects.errors import Refusal
from tests.translate.rig import (
    FUNCTION,
    IMAGE,
    IMAGE_URL,
    MARKER,
    TOOL,
    answer,
    assistant,
    call,
    calling,
    request,
    result,
    row,
    sent,
    text,
    use,
    user,
)
from workers.pipeline.history.request import Request
from workers.pipeline.translate import Ineligible, dialect_for, keeps_state, translate

ATTRIBUTION = "x-anthropic-billing-header: cc_version=2.1.358.235; cc_entrypoint=cli;"
GO = [user("Go.")]
PDF = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "JVBE"}}
FILE = {"type": "file", "file": {"filename": "document.pdf", "file_data": "data:application/pdf;base64,JVBE"}}
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"], "additionalProperties": False}
FORMAT = {"type": "json_schema", "schema": SCHEMA}


def test_a_claude_code_request_becomes_plain_chat():
    asked = request(
        "messages",
        [
            user("Read it."),
            {"role": "system", "content": [], "output_config": {"effort": "high"}},
            assistant({"type": "thinking", "thinking": "Claude's.", "signature": "EqQB"}, "Sure.", use("toolu_1")),
            user(result("toolu_1", [text("Shot:"), IMAGE]), "And then?"),
            {"role": "system", "content": [text("3 steps remain.") | {"cache_control": MARKER}]},
        ],
        system=[text(ATTRIBUTION), text("You are Claude Code.") | {"cache_control": MARKER}, text("Be brief.")],
        tools=[TOOL | {"cache_control": MARKER}],
        metadata={"user_id": "u"},
        max_tokens=32000,
        thinking={"type": "adaptive"},
        context_management={"edits": []},
        output_config={"effort": "high"},
        stream=True,
        **{"odd\r\nname é": 1},
    )
    translated = translate(asked, row("fireworks"), "qwen3", "claude-code-20250219", {})
    assert wire.loads(translated.request.encode()) == {
        "model": "qwen3",
        "messages": [
            {"role": "system", "content": "You are Claude Code.\n\nBe brief."},
            {"role": "user", "content": "Read it."},
            calling(call("toolu_1")) | {"content": "Sure."},
            answer("toolu_1", "Shot:\n\nThe attachments follow in the next user message."),
            user("Attachments from tool call toolu_1:", IMAGE_URL, "And then?"),
            {"role": "user", "content": "<system-reminder>\n3 steps remain.\n</system-reminder>"},
        ],
        "tools": [FUNCTION],
        "max_tokens": 32000,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    assert translated.dropped == (
        *("anthropic-beta", "context_management", "messages.output_config", "metadata"),
        *("odd__name__", "output_config.effort", "thinking"),
    )


def test_a_chat_request_becomes_messages_with_its_markers():
    history = [
        {"role": "system", "content": f"{ATTRIBUTION}\nBe brief.", "cache_control": MARKER},
        user("Look.", IMAGE_URL),
        calling(call("a", '{"n": 1.10}'), call("b", '{"cut') | {"cache_control": MARKER}),
        answer("a", [text("one") | {"cache_control": MARKER}]),
        answer("b", ""),
        {"role": "developer", "content": "Hurry."},
    ]
    assert sent("chat", "anthropic", history, tools=[FUNCTION], stream_options={"include_usage": True}) == {
        "model": "m",
        "tools": [TOOL],
        "system": [text("Be brief.") | {"cache_control": MARKER}],
        "messages": [
            user("Look.", IMAGE),
            assistant(use("a", n=wire.Number("1.10")), use("b", invalid_arguments='{"cut') | {"cache_control": MARKER}),
            user(result("a", "one") | {"cache_control": MARKER}, {"type": "tool_result", "tool_use_id": "b"}),
            user("<system-reminder>\nHurry.\n</system-reminder>"),
        ],
        "max_tokens": 32000,
    }


def test_markers_reach_a_chat_target_that_takes_them():
    router = row("openrouter:anthropic/claude").model_copy(update={"dialects": {"chat": "/chat"}})
    mark = {"cache_control": MARKER}
    asked = request(
        "messages", [user("Go."), assistant(use("a") | mark), user(result("a") | mark)], tools=[TOOL | mark]
    )
    body = wire.loads(translate(asked, router, "m", "", {}).request.encode())
    assert body["messages"][1:] == [calling(call("a") | mark), answer("a", [text("ok") | mark])]
    assert body["tools"] == [FUNCTION | mark]


def test_arguments_keep_their_digits_order_and_names():
    arguments = '{"z":1.10,"cache_control":1e400,"a":123456789012345678901234567890}'
    body = sent("messages", "fireworks", [assistant(use("a", **wire.loads(arguments)))])
    assert body["messages"] == [calling(call("a", arguments))]
    back = translate(request("chat", body["messages"]), row("anthropic"), "m", "", {})
    assert arguments.encode() in back.request.encode()


@pytest.mark.parametrize(
    ("block", "target", "content"),
    [
        (PDF, "openai", [FILE]),
        ({"type": "document", "title": "T", "source": {"type": "text", "data": "Body"}}, "deepseek", "T\n\nBody"),
        ({"type": "search_result", "title": "T", "source": "s", "content": [text("Hit")]}, "qwen", "T\ns\n\nHit"),
        (result("a", [{"type": "tool_reference", "tool_name": "grep"}]), "qwen", "The tool grep is now available."),
        (result("a", "No such file") | {"is_error": True}, "qwen", "Error: No such file"),
    ],
)
def test_other_blocks_keep_their_meaning(block, target, content):
    assert sent("messages", target, [user(block)])["messages"][0]["content"] == content


def test_a_chat_file_becomes_a_document():
    assert sent("chat", "anthropic", [user(FILE)])["messages"] == [user(PDF | {"title": "document.pdf"})]


def test_a_later_system_message_keeps_its_role_where_that_is_safe():
    note = {"role": "system", "content": "Hurry."}
    assert sent("messages", "openai", [*GO, note])["messages"][-1] == note


@pytest.mark.parametrize(
    ("dialect", "target", "given", "expected"),
    [
        ("messages", "fireworks", {"max_tokens": 32000}, {"max_tokens": 4096}),
        ("messages", "openai:gpt-4o", {"max_tokens": 32000}, {"max_completion_tokens": 16384}),
        ("messages", "qwen", {"stop_sequences": list("abcde"), "top_k": 5}, {"stop": list("abcd")}),
        ("messages", "openai:o3", {"temperature": 0, "output_config": {"effort": "max"}}, {"reasoning_effort": "high"}),
        (
            "messages",
            "gemini",
            {"thinking": {"type": "enabled", "budget_tokens": 4000}},
            {"reasoning_effort": "medium"},
        ),
        ("messages", "gemini", {"thinking": {"type": "disabled"}}, {}),
        (
            "messages",
            "qwen",
            {"tools": [TOOL], "tool_choice": {"type": "any", "disable_parallel_tool_use": True}},
            {"tools": [FUNCTION], "tool_choice": "required", "parallel_tool_calls": False},
        ),
        (
            "messages",
            "qwen",
            {"output_config": {"format": FORMAT}},
            {
                "response_format": {
                    "type": "json_schema",
                    "json_schema": {"name": "output", "schema": SCHEMA, "strict": True},
                }
            },
        ),
        (
            "chat",
            "anthropic",
            {"temperature": 2, "top_p": 1, "stop": "END"},
            {"temperature": 1, "stop_sequences": ["END"]},
        ),
        ("chat", "anthropic:claude-opus-4-7", {"temperature": 0, "user": "u"}, {"metadata": {"user_id": "u"}}),
        (
            "chat",
            "anthropic:claude-sonnet-4-6",
            {
                "reasoning_effort": "minimal",
                "response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}},
            },
            {"thinking": {"type": "adaptive"}, "output_config": {"format": FORMAT, "effort": "low"}},
        ),
        (
            "chat",
            "anthropic:claude-haiku-4-5",
            {"reasoning_effort": "high", "max_completion_tokens": 4000},
            {"thinking": {"type": "enabled", "budget_tokens": 3000}, "max_tokens": 4000},
        ),
        (
            "chat",
            "anthropic",
            {"tools": [FUNCTION], "tool_choice": {"type": "function", "function": {"name": "read"}}},
            {"tools": [TOOL], "tool_choice": {"type": "tool", "name": "read"}},
        ),
    ],
)
def test_settings_are_mapped(dialect, target, given, expected):
    body = sent(dialect, target, GO, **given)
    default = {"max_tokens": 32000} if dialect == "chat" else {}
    assert body == {"model": "m", "messages": body["messages"]} | default | expected


def test_a_schema_with_an_optional_property_is_not_sent_as_strict():
    schema = {"type": "array", "items": SCHEMA | {"required": []}}
    body = sent("messages", "openai", GO, output_config={"format": FORMAT | {"schema": schema}})
    assert body["response_format"]["json_schema"]["strict"] is False


@pytest.mark.parametrize(
    ("dialect", "target", "messages", "fields", "named"),
    [
        ("messages", "qwen", GO, {"tools": [TOOL, {"type": "web_search_20250305"}]}, "tools[1] is a server tool (web_"),
        ("messages", "minimax", GO, {"tools": [{"type": "web_search_20250305"}]}, "tools[0] is a server tool"),
        ("messages", "qwen", GO, {"mcp_servers": [{}]}, "mcp_servers"),
        ("messages", "qwen", [*GO, assistant({"type": "server_tool_use"})], {}, "messages[1] holds a server_tool_use"),
        ("messages", "qwen", [user(IMAGE | {"source": {"type": "file"}})], {}, "messages[0] holds media with a file"),
        ("messages", "deepseek", GO, {"output_config": {"format": FORMAT}}, "output_config needs output_schema"),
        ("chat", "anthropic", GO, {"n": 2}, "n asks"),
        ("chat", "anthropic", GO, {"web_search_options": {}}, "web_search_options"),
        ("chat", "anthropic", GO, {"tools": [{"type": "mcp"}]}, "tools[0] has a mcp tool"),
        ("chat", "anthropic", [user({"type": "input_audio"})], {}, "messages[0] holds a input_audio"),
        (
            "chat",
            "anthropic:claude-opus-5-5",
            GO,
            {"tools": [FUNCTION], "tool_choice": "required"},
            "tool_choice needs",
        ),
    ],
)
def test_what_a_target_cannot_take_is_named(dialect, target, messages, fields, named):
    with pytest.raises(Ineligible, match=re.escape(named)):
        sent(dialect, target, messages, **fields)


def test_a_client_keeps_its_dialect_where_the_target_speaks_it():
    assert dialect_for(RESPONSES, row("fireworks")) is RESPONSES
    assert dialect_for(RESPONSES, row("anthropic")).name == "messages"


def test_state_is_kept_only_where_it_can_matter():
    routes = [("chat", "anthropic"), ("messages", "gemini"), ("messages", "openai"), ("messages", "anthropic")]
    assert [keeps_state(DIALECTS[dialect], row(target)) for dialect, target in routes] == [True, True, False, False]


def mutations(value):
    yield from (None, 7, "x", [], [7], {})
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in items:
        for wrong in mutations(item):
            copy = value.copy()
            copy[key] = wrong
            yield copy


BODIES = {
    "messages": {
        "system": [text("S")],
        "messages": [user(IMAGE, PDF), assistant("A", use("a.b")), user(result("a.b", [text("R")]))],
        "tools": [TOOL],
        "tool_choice": {"type": "tool", "name": "read"},
        "thinking": {"type": "enabled", "budget_tokens": 2000},
        "output_config": {"format": FORMAT, "effort": "low"},
        "stop_sequences": ["x"],
        "max_tokens": 5,
    },
    "chat": {
        "messages": [{"role": "system", "content": "S"}, user(IMAGE_URL, FILE), calling(call("a.b")), answer("a.b")],
        "tools": [FUNCTION],
        "tool_choice": "auto",
        "response_format": {"type": "json_schema", "json_schema": {"schema": {}}},
        "reasoning_effort": "none",
        "temperature": 1,
        "stop": ["x"],
        "max_tokens": 5,
    },
}


@pytest.mark.parametrize("dialect", BODIES)
@pytest.mark.parametrize("target", ["anthropic", "openai:gpt-5"])
def test_a_malformed_request_is_refused_when_translated_and_otherwise_forwarded(dialect, target):
    refusals = set()
    for body in mutations(BODIES[dialect]):
        try:
            translate(
                Request.of(DIALECTS[dialect], body if isinstance(body, dict) else {}), row(target), "m", "", {}
            ).request.encode()
        except Refusal as refusal:
            refusals.add((refusal.status, refusal.message))
        except Ineligible:
            assert dialect not in row(target).dialects
    if dialect in row(target).dialects:
        assert not refusals
    else:
        assert (400, "messages[2] is malformed: 'role' is missing.") in refusals


def test_the_own_dialect_keeps_every_part():
    turns = [
        user({"type": "new_block"}),
        assistant({"type": "thinking", "thinking": "", "signature": "EqQB"}, use("a")),
    ]
    asked = request("messages", [*turns, user(result("a"))], system=[text(ATTRIBUTION)], new_field=1)
    translated = translate(asked, row("anthropic"), "asked", "beta", {})
    assert (translated.request, translated.dropped) == (asked, ())


@pytest.mark.parametrize("joint", ["\n", "\r\n\r\n", " ", ""])
def test_the_attribution_line_goes_wherever_it_is(joint):
    line = f"{ATTRIBUTION}{joint}Be brief."
    assert sent("messages", "minimax", GO, system=line)["system"] == "Be brief."
    assert "system" not in sent("messages", "minimax", GO, system=[text(ATTRIBUTION)])
    history = [{"role": "system", "content": ATTRIBUTION}, {"role": "system", "content": [text(line)]}, user(line)]
    assert sent("chat", "qwen", history)["messages"] == [{"role": "system", "content": [text("Be brief.")]}, user(line)]
    asked = Request.of(RESPONSES, {"instructions": line, "input": [{"role": "developer", "content": line}]})
    assert b"billing" not in translate(asked, row("openai"), "m", "", {}).request.encode()


@pytest.mark.parametrize("signature", ["kedge1:qwen:reasoning_content", "", "0f" * 32])
def test_foreign_reasoning_never_reaches_anthropic(signature):
    thought = {"type": "thinking", "thinking": "Hm.", "signature": signature}
    history = [*GO, assistant(thought), *GO, assistant(thought, "Done.")]
    assert sent("messages", "anthropic", history)["messages"] == [*GO, *GO, assistant("Done.")]


def test_claudes_thinking_does_not_reach_minimax():
    own = {"type": "thinking", "thinking": "Hm.", "signature": "0f" * 32}
    history = [assistant(own | {"signature": "EqQB" * 50}, {"type": "redacted_thinking", "data": "EqQB" * 50}, own)]
    assert sent("messages", "minimax", history)["messages"] == [assistant(own)]


def test_only_ids_that_the_target_would_reject_change():
    ids = ["toolu_1", "functions.read:0", "toolu_1", "functions.read:0"]
    history = [turn for call_id in ids for turn in (assistant(use(call_id)), user(result(call_id)))]
    turns = sent("messages", "anthropic", history)["messages"]
    calls = [turn["content"][0]["id"] for turn in turns[::2]]
    assert calls == [turn["content"][0]["tool_use_id"] for turn in turns[1::2]]
    assert (calls[0], len(set(calls))) == ("toolu_1", 4)
    assert [turn["tool_call_id"] for turn in sent("messages", "fireworks", history)["messages"][1::2]] == ids


def test_a_long_id_is_shortened_on_responses():
    items = [{"type": kind, "call_id": "x" * 65} for kind in ("function_call", "function_call_output")]
    turns = translate(Request.of(RESPONSES, {"input": items}), row("openai"), "m", "", {}).request.turns
    (call_id,) = {turn.value["call_id"] for turn in turns}
    assert len(call_id) <= 64


@pytest.mark.parametrize("dialect", ["messages", "chat"])
def test_foreign_calls_get_the_placeholders_that_a_target_needs(dialect):
    history = [assistant(use("a"), use("b")) if dialect == "messages" else calling(call("a"), call("b"))]
    skip = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}
    assert sent(dialect, "gemini", history)["messages"] == [calling(call("a") | skip, call("b"))]
    assert sent(dialect, "deepseek", history)["messages"] == [calling(call("a"), call("b")) | {"reasoning_content": ""}]


def test_a_signature_that_a_chat_client_echoes_goes_only_where_it_is_taken():
    history = [calling(call("a") | {"extra_content": {"google": {"thought_signature": "real"}}})]
    assert sent("chat", "gemini", history)["messages"] == history
    assert sent("chat", "fireworks", history)["messages"] == [calling(call("a"))]


def test_a_new_provider_needs_only_config():
    table = {"base_url": "http://unused.invalid", "call_ids": {"chat": "[a-zA-Z0-9]{9}"}, "refused_fields": ["top_p"]}
    provider = Config.model_validate({"providers": {"new": table}}).providers["new"].for_model("m")
    translated = translate(request("messages", [assistant(use("toolu_1"))], top_p=1), provider, "m", "", {})
    assert re.fullmatch("[a-z0-9]{9}", translated.request.turns[0].value["tool_calls"][0]["id"])
    assert translated.dropped == ("top_p",)
