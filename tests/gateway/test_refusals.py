"""What becomes of a call that its first target will not take."""

import asyncio

import pytest

from kedge.simulator import Reply
from tests.gateway.conftest import CHEAP, DEAR
from tests.gateway.talk import Talk
from tests.team.test_spending import document, pdf

CHEAP_FIRST = f"[failover]\nretries = 0\n[models.agent]\ntargets = [{CHEAP}, {DEAR}]"


@pytest.mark.parametrize(
    ("status", "message", "tries"),
    [
        (401, "Invalid key.", 1),
        (403, "Not in this region.", 2),
        (404, "The model was retired.", 2),
        (413, "Too large.", 2),
        (400, "API key expired. Please renew the API key.", 2),
        (400, "Model Not Exist", 2),
    ],
)
async def test_a_target_that_denies_its_key_model_or_size_is_passed_over(bench, status, message, tries):
    bench.worker(CHEAP_FIRST)
    bench.cheap.respond = lambda _: Reply(status=status, message=message)

    for _ in range(2):
        await bench.send(Talk(model="agent"))

    assert (len(bench.cheap.calls), len(bench.anthropic.calls)) == (tries, 2)


async def test_a_caller_hears_that_its_own_key_is_refused(bench):
    bench.worker(f"[models.agent]\ntargets = [{DEAR}, {CHEAP}]")
    bench.anthropic.script.append(Reply(status=401))

    assert ((await bench.post(Talk(model="agent"))).status, bench.cheap.calls) == (401, [])


async def test_of_a_denial_and_an_overload_the_caller_hears_the_one_that_may_pass(bench):
    bench.worker(CHEAP_FIRST)
    bench.cheap.script.append(Reply(status=401))
    bench.anthropic.script.append(Reply(status=529))

    assert (await bench.post(Talk(model="agent"))).status == 529


@pytest.mark.parametrize(
    "message",
    [
        "The input token count (9000) exceeds the maximum number of tokens allowed (8000).",
        "Range of input length should be [1, 8000]",
        "This model's maximum prompt length is 8000 but the request contains 9000 tokens.",
        "The decoder prompt (length 9000) is longer than the maximum model length of 8000.",
        "invalid params, context window exceeds limit (2013)",
    ],
)
async def test_an_overflow_in_any_words_goes_to_a_larger_window_or_arrives_in_the_clients(bench, message):
    small = '{ provider = "cheap", model = "small", context_window = 8000 }'
    bench.worker(f"[models.agent]\ntargets = [{small}, {DEAR}]")
    bench.cheap.respond = lambda _: Reply(status=400, message=message)
    await bench.send(Talk(model="agent"))

    bench.anthropic.respond = bench.openai.respond = bench.cheap.respond
    assert (await bench.post(Talk())).json["error"]["message"].startswith("prompt is too long")
    assert (await bench.post(Talk("responses"))).json["error"]["code"] == "context_length_exceeded"


async def test_a_forced_call_goes_to_a_model_that_takes_one(bench):
    bench.worker(f'[models.agent]\ntargets = [{{ provider = "anthropic", model = "claude-opus-5-5" }}, {DEAR}]')

    await bench.send(Talk(model="agent").body(tool_choice={"type": "any"}))

    assert [call.body["model"] for call in bench.anthropic.calls] == ["claude-sonnet-4-6"]


async def test_a_messages_client_keeps_its_reasoning_beside_tools_on_openai(bench):
    bench.worker('[models.agent]\ntargets = [{ provider = "openai", model = "gpt-5.5" }]')

    await bench.send(Talk(model="agent").body(thinking={"type": "adaptive"}, output_config={"effort": "high"}))

    assert bench.openai.calls[0].body["reasoning"]["effort"] == "high"


async def test_a_cancelled_call_is_charged_to_its_budget_by_the_pages_of_its_pdf(bench):
    bench.worker("[tenants.capped]\nbudget_usd = 100")
    asked = asyncio.Event()
    bench.anthropic.respond = lambda _: asked.set() or Reply(delay=5)
    body = Talk().body(messages=[{"role": "user", "content": [document(data=pdf(30))]}])
    call = asyncio.create_task(bench.post(body, tenant="capped"))

    await asked.wait()
    call.cancel()
    await asyncio.wait([call])

    assert 30 * 2000 < (await bench.last()).tokens.prompt < 30 * 3000
