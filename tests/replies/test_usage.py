import json

import pytest

from shared.dialects import CHAT, MESSAGES, RESPONSES
from shared.usage.record import Tokens
from tests.replies.streams import PROVIDER
from workers.pipeline.reply.usage import Usage
from workers.transports.failure import Failure

OPENING = {"input_tokens": 70, "cache_read_input_tokens": 900, "output_tokens": 1}
ZEROS = {"input_tokens": 0, "cache_read_input_tokens": 0, "cache_creation_input_tokens": None, "output_tokens": 5}
PROMPT = {"prompt_tokens": 50, "completion_tokens": 5}
WRITES = {"cache_write_tokens": 30, "cache_write_tokens_details": {"ttl_12h_tokens": 20, "ttl_30m_tokens": 10}}


@pytest.mark.parametrize(
    ("dialect", "usages", "tokens"),
    [
        (MESSAGES, [OPENING, ZEROS], Tokens(70, 900, output=5)),
        (MESSAGES, [OPENING, ZEROS | {"input_tokens": 70}], Tokens(70, 900, output=5)),
        (MESSAGES, [{"input_tokens": 910}, ZEROS | {"cache_read_input_tokens": 900}], Tokens(0, 900, output=5)),
        (MESSAGES, [OPENING | {"iterations": [OPENING | {"type": "compaction"}]}], Tokens(140, 1800, output=2)),
        (CHAT, [PROMPT | {"prompt_tokens_details": {"cached_tokens": 40}}, PROMPT], Tokens(10, 40, output=5)),
        (CHAT, [PROMPT | {"prompt_cache_hit_tokens": 40}], Tokens(10, 40, output=5)),
        (CHAT, [PROMPT | {"cached_tokens": 40}], Tokens(10, 40, output=5)),
        (CHAT, [PROMPT | {"cache_creation_input_tokens": 40}], Tokens(10, 0, 40, output=5)),
        (CHAT, [PROMPT | {"cache_read_input_tokens": 900, "total_tokens": 955}], Tokens(50, 900, output=5)),
        (CHAT, [PROMPT, dict.fromkeys(PROMPT, 0)], Tokens(50, output=5)),
        (CHAT, [PROMPT | {"total_tokens": 955}], Tokens(50, output=905)),
        (CHAT, [PROMPT | {"completion_tokens_details": {"reasoning_tokens": 900}}], Tokens(50, output=905)),
        (CHAT, [PROMPT | {"completion_tokens_details": {"reasoning_tokens": 4}}], Tokens(50, output=5)),
        (RESPONSES, [{"input_tokens": 50, "input_tokens_details": WRITES}], Tokens(20, 0, 30, 20)),
    ],
)
def test_usage_is_read_as_it_is_billed(dialect, usages, tokens):
    usage = Usage(dialect, PROVIDER)
    for counts in usages:
        usage.read({"usage": counts})

    assert usage.tokens(long=False) == tokens


def test_claudes_thinking_is_a_part_of_its_output():
    usage = Usage(MESSAGES, PROVIDER)

    usage.read({"usage": ZEROS | {"output_tokens_details": {"thinking_tokens": 3}}})

    assert (usage.reasoning, usage.tokens(long=False).output) == (3, 5)


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (400, "You have reached your specified API usage limits."),
        (400, "Access denied, please make sure your account is in good standing."),
        (400, "Billing hard limit has been reached"),
        (403, "Your team has either used all available credits or reached its monthly spending limit."),
        (403, "Key limit exceeded (total limit)."),
        (412, "Account acme is suspended, possibly due to reaching the monthly spending limit."),
        (429, "insufficient_quota"),
        (429, "Your prepayment credits are depleted."),
        (500, "insufficient balance (1008)"),
    ],
)
def test_an_empty_account_is_passed_over_and_not_asked_again(status, words):
    failure = Failure(status, json.dumps({"error": {"message": words}}).encode(), {})

    assert (failure.may_work_elsewhere, failure.may_work_again) == (True, False)
