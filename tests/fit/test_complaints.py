import pytest

from shared import wire
from shared.dialects import CHAT, MESSAGES
from workers.pipeline.fit.complaints import learn
from workers.pipeline.fit.lesson import NO_LESSON
from workers.pipeline.translate import translate_error

from .rig import GO, fitted, request, settings, target


def retried(given, message, name="compatible", status=400):
    """The request that follows a refusal, if any does."""
    body = wire.dumps({"error": {"message": message}})
    lesson = learn(given, target(name), NO_LESSON, status, body)
    return lesson and fitted(given, name, lesson).request


@pytest.mark.parametrize(
    ("message", "limit"),
    [
        ("Invalid max_tokens value, the valid range of max_tokens is [1, 8192]", 8192),
        ("max_tokens: 32000 > 8192, which is the maximum allowed number of output tokens for claude-x-20241022", 8192),
        ("max_tokens is too large: 32000. This model supports at most 16,384 completion tokens.", 16384),
        ("`max_tokens` must be less than or equal to `8192`, the maximum value for `max_tokens` is less", 8192),
        ("<400> InternalError.Algo.InvalidParameter: Range of max_tokens should be [1, 16384]", 16384),
        ("it has a maxOutputTokens value of 32000 but the range is from 1 (inclusive) to 8193 (exclusive).", 8192),
        ("The maximum tokens you requested exceeds the model limit of 4096.", 4096),
        ("invalid params, model[M2] does not support max tokens > 4096 (2013)", 4096),
        ("Requests with max_tokens > 5000 must have stream=true", 5000),
        ("This model's maximum context length is 20000 tokens. However, you requested 35000 tokens.", 17000),
        (
            "maximum context length is 20000 tokens. However, you requested 32000 output tokens and your prompt "
            "contains 3000 input tokens, for a total of 35000 tokens.",
            17000,
        ),
        (
            "maximum context length is 40000 tokens. However, you requested 32000 output tokens and your prompt "
            "contains at least 8001 input tokens",
            32000,
        ),
        ("'max_tokens' is too large: 32000. Maximum context length is 20000 tokens; it has 3000 input tokens", 17000),
        ("max_tokens=32000 cannot be greater than max_model_len=max_total_tokens=20000.", 19914),
        ("input length and `max_tokens` exceed context limit: 188000 + 32000 > 200000, decrease input length", 12000),
        ("`inputs` tokens + `max_new_tokens` must be <= 8193. Given: 193 `inputs` tokens and 32000", 8000),
    ],
)
def test_a_named_limit_is_kept_to(message, limit):
    assert retried(request("chat", max_tokens=32000), message).get("max_tokens") <= limit
    assert retried(request("chat", max_tokens=32000), message).get("max_tokens") >= limit * 0.99


@pytest.mark.parametrize(
    "message",
    [
        "prompt is too long: 250000 tokens > 200000 maximum",
        "This model's maximum context length is 20000 tokens. However, you requested 51900 tokens.",
        "This model's maximum context length is 20000 tokens. However, your messages resulted in 25000 tokens.",
        "`max_tokens` must be greater than `thinking.budget_tokens`, which is 16000",
        "Error code: 400 - max_tokens is not valid",
        "You requested up to 32000 tokens of max_tokens, but can only afford 1200",
        "messages.1: `tool_use` ids were found without `tool_result` blocks",
        "temperature must be between 0 and 1",
    ],
)
def test_any_other_refusal_is_passed_on(message):
    assert retried(request("chat", max_tokens=32000, temperature=3), message) is None


@pytest.mark.parametrize(
    ("dialect", "given", "message", "expected"),
    [
        ("chat", {"max_tokens": 9}, "Use 'max_completion_tokens' instead.", {"max_completion_tokens": 9}),
        (
            "messages",
            {"thinking": {"type": "enabled"}},
            "Expected `thinking` or `redacted_thinking`, but found `text`",
            {},
        ),
        ("chat", {"top_p": 0}, "Unsupported parameter: 'top_p'", {}),
        ("chat", {"reasoning_effort": "low"}, "Unrecognized request argument supplied: reasoning_effort", {}),
        (
            "responses",
            {"reasoning": {"effort": "max"}},
            "Unsupported value: 'reasoning.effort' does not support 'max'. Supported values are: 'low' and 'high'.",
            {"reasoning": {"effort": "high"}},
        ),
        (
            "messages",
            {"thinking": {"type": "adaptive"}},
            "adaptive thinking is not supported on this model",
            {"thinking": {"type": "enabled", "budget_tokens": 16384}},
        ),
    ],
)
def test_a_refused_setting_is_changed(dialect, given, message, expected):
    assert settings(retried(request(dialect, **given), message)) == expected


def test_a_model_that_says_it_has_no_eyes_gets_a_note_but_a_bad_image_is_an_error():
    given = request("chat", [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}])
    assert b"left out" in retried(given, "This model does not support image inputs").encode()
    assert retried(given, "You uploaded an unsupported image. Use one of these formats: png") is None


def test_reasoning_that_cannot_be_decrypted_is_left_out():
    given = request("responses", [GO, {"type": "reasoning", "encrypted_content": "theirs"}, GO])
    again = retried(given, "The encrypted content thei...rs could not be verified.", "openai")
    assert [turn.value for turn in again.turns] == [GO, GO]


def test_an_overflow_at_vllm_is_retold_with_the_size_of_the_prompt_and_not_of_the_output():
    message = (
        "This model's maximum context length is 20000 tokens. However, you requested 512 output tokens and your "
        "prompt contains at least 20001 input tokens."
    )
    _, body = translate_error(400, wire.dumps({"error": {"message": message}}), CHAT, MESSAGES)
    assert b"prompt is too long: 20001 tokens > 20000 maximum" in body
