import pytest

from shared.config.presets import PRESETS
from workers.pipeline.fit import fields
from workers.pipeline.fit.lesson import Lesson

from .rig import GO, fitted, request, settings, target

ADAPTIVE = {"thinking": {"type": "adaptive"}}
TOOLS = {"tools": [{"type": "function", "function": {"name": "read"}}]}
CLEARING = {"context_management": {"edits": [{"type": "clear_thinking_20251015"}]}}
SAME = None


def budget(tokens):
    return {"thinking": {"type": "enabled", "budget_tokens": tokens}}


def effort(level):
    return {"output_config": {"effort": level}}


CASES = [
    ("chat openai:gpt-4o", {"max_tokens": 32000, "reasoning_effort": "low"}, {"max_tokens": 16384}),
    ("chat openai:gpt-4o", {"max_tokens": 1, "temperature": 0}, SAME),
    ("chat openai:o3", {"max_tokens": 50, "temperature": 0}, {"max_completion_tokens": 50}),
    ("chat openai:gpt-5", {"max_completion_tokens": 1}, {"max_completion_tokens": 16}),
    ("chat openai:gpt-5", {"reasoning_effort": "none"}, {"reasoning_effort": "minimal"}),
    ("chat openai:gpt-5.1", {"reasoning_effort": "xhigh"}, {"reasoning_effort": "high"}),
    ("chat openai:gpt-5.4", {"temperature": 0} | TOOLS, SAME),
    ("chat openai:gpt-5.5", {"temperature": 0}, {}),
    ("chat openai:gpt-5.5", TOOLS, TOOLS | {"reasoning_effort": "none"}),
    ("responses openai:gpt-5.5", TOOLS | {"reasoning": {"effort": "high"}}, SAME),
    ("responses openai:gpt-6.3-astra", {"reasoning": {"effort": "none"}}, {"reasoning": {"effort": "low"}}),
    ("responses vllm", {"max_output_tokens": 1}, {"max_output_tokens": 16}),
    ("chat fireworks", {"max_tokens": 9000}, {"max_tokens": 4096}),
    ("chat fireworks", {"max_tokens": 9000, "stream": True}, SAME),
    ("chat deepseek", {"max_completion_tokens": 50}, {"max_tokens": 50}),
    (
        "chat deepseek",
        {"tool_choice": "required", "reasoning_effort": "high"},
        {"tool_choice": "required", "thinking": {"type": "disabled"}},
    ),
    ("messages anthropic:claude-sonnet-4-6", {"max_tokens": 0, "temperature": 0} | budget(2000), SAME),
    ("messages anthropic:claude-opus-4-7", {"temperature": 1}, SAME),
    ("messages anthropic:claude-opus-4-7", {"top_k": 5} | budget(2000), ADAPTIVE | effort("low")),
    (
        "messages anthropic:claude-sonnet-5-5",
        {"thinking": {"type": "disabled"}},
        {"thinking": {"type": "between_tools"}},
    ),
    (
        "messages anthropic:claude-haiku-4-5",
        {"max_tokens": 128000} | ADAPTIVE | effort("medium"),
        {"max_tokens": 64000} | budget(8192),
    ),
    (
        "messages anthropic:claude-opus-4-1",
        {"max_tokens": 64000} | budget(40000),
        {"max_tokens": 32000} | budget(24000),
    ),
    ("messages anthropic:claude-opus-4-5", effort("max"), effort("high")),
    ("messages minimax", {"max_tokens": 500} | ADAPTIVE | CLEARING, {"max_tokens": 500}),
    ("messages minimax", {"tool_choice": {"type": "any"}} | ADAPTIVE, {"tool_choice": {"type": "any"}}),
    ("messages messages-compatible:claude-opus-5", ADAPTIVE, SAME),
    ("messages openrouter:anthropic/claude-opus-5", ADAPTIVE | effort("max"), SAME),
]


@pytest.mark.parametrize(("where", "given", "expected"), CASES)
def test_settings_change_only_where_the_model_would_refuse_them(where, given, expected):
    dialect, name = where.split()
    assert settings(fitted(request(dialect, **given), name).request) == (given if expected is SAME else expected)


def test_an_id_that_is_too_long_becomes_a_digest_of_itself():
    keys = [
        fitted(request("chat", prompt_cache_key=key * 65), "openai").request.get("prompt_cache_key") for key in "aab"
    ]
    assert keys[0] == keys[1] != keys[2]
    assert len(keys[0]) <= 64


@pytest.mark.parametrize(
    ("model", "dialects"),
    [("gpt-6.3-astra", 1), ("gpt-6-astra", 1), ("gpt-6.1-sol", 1), ("gpt-5-pro", 1), ("gpt-6-sol", 2), ("gpt-5.6", 2)],
)
def test_a_model_that_takes_tools_only_on_responses_is_called_there(model, dialects):
    assert list(target(f"openai:{model}").provider.dialects) == ["chat", "responses"][-dialects:]


def test_what_is_left_out_is_named():
    given = request("chat", temperature=0, stop=["x"], reasoning_effort="high")
    assert fitted(given, "openai:gpt-5.5").dropped == ("temperature", "stop")
    assert fitted(request("chat", reasoning_effort="high", **TOOLS), "openai:gpt-5.5").dropped == ("reasoning_effort",)
    assert fitted(request("chat", **TOOLS), "openai:gpt-5.5").dropped == ("reasoning_effort",)
    assert fitted(request("chat", tool_choice="required"), "deepseek").dropped == ("thinking",)


@pytest.mark.parametrize(
    ("name", "prompt", "limit"),
    [("vllm", 20, 19914), ("vllm", 10000, 8936), ("vllm", 19000, 1024), ("vllm", 25000, 32000), ("openai", 20, 32000)],
)
def test_the_output_limit_leaves_room_for_the_prompt(name, prompt, limit):
    assert (
        fitted(request("chat", max_tokens=32000), name, window=20000, tokens=prompt).request.get("max_tokens") == limit
    )


@pytest.mark.parametrize("name", PRESETS)
@pytest.mark.parametrize("dialect", ["messages", "chat", "responses"])
def test_a_plain_request_is_not_touched(dialect, name):
    given = request(dialect, [GO] * 40, max_tokens=500, **TOOLS)
    assert fitted(given, name).request is given


def test_a_refused_field_is_found_by_its_path_through_lists():
    marked = {"type": "text", "text": "Go.", "cache_control": {"type": "ephemeral", "scope": "global"}}
    given = request("messages", [GO, {"role": "user", "content": [marked]}], tools=[{"name": "a", "strict": True}])
    paths = ["tools.strict", "messages.content.cache_control.scope", "output_config.format"]

    result = fitted(given, "anthropic", Lesson(facts={"refused_fields": paths}))

    assert result.request.get("tools") == [{"name": "a"}]
    assert result.request.turns[0] is given.turns[0]
    assert result.request.turns[1].value["content"][0]["cache_control"] == {"type": "ephemeral"}
    assert set(result.dropped) == set(paths[:2])


def test_betas_go_by_the_row():
    row = target("anthropic").provider
    assert fields.betas("a-1, b-1", row) == "a-1, b-1"
    assert fields.betas("a-1, b-1", row.overridden({"refused_betas": ["a-*"]})) == "b-1"
    assert fields.betas("a-1,b-1", row.overridden({"allowed_betas": ["c-*"], "renamed_betas": {"b-1": "c-1"}})) == "c-1"
