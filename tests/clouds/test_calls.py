"""All that Kedge does holds on each cloud."""

import anthropic
import pytest

from kedge.simulator import Model
from tests.batches.team import until
from tests.clouds.conftest import CLAUDE_CLOUDS, MODELS, ask
from tests.clouds.servers import KEY, NEW_VERSION, Bedrock
from tests.fleet import Fleet
from tests.gateway.conftest import DEAR
from tests.gateway.talk import DIALECTS, MARKER, Talk, extends, lifetimes

HOUR = MARKER | {"ttl": "1h"}
ARN = "arn:aws:bedrock:us-west-2:000000000000:application-inference-profile/abc"


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("name", MODELS)
async def test_each_call_of_any_client_reads_all_of_the_one_before(bench, clouds, name, dialect):
    bench.worker(clouds.config(name))
    talk = Talk(dialect, "m")

    answers = [await bench.send(talk.use_tool().body(stream=streams), dialect) for streams in (True, False, True)]

    first, second, third = clouds[name].calls
    assert (second.bill.read, third.bill.read) == (first.bill.total, second.bill.total)
    assert all(b"Done." in answer.body and b"amazon" not in answer.body for answer in answers)
    assert (await bench.last()).tokens.cache_read == third.bill.read
    assert "caller-key" not in str(clouds[name].seen)


async def test_a_responses_client_keeps_its_dialect_and_its_marks_on_azure(bench, clouds):
    clouds.azure.simulator.model = Model("explicit")
    bench.worker(clouds.config("azure", model="prod", target='stands_for = "gpt-5.6"'))

    await bench.send(Talk("responses", "m").use_tool())
    await bench.send(Talk("chat", "m").use_tool())

    responses, chat = clouds.azure.seen
    assert (responses.dialect, responses.model, chat.dialect) == ("responses", "prod", "chat")
    assert b"prompt_cache_breakpoint" in responses.raw and b"prompt_cache_breakpoint" not in chat.raw


async def test_azures_chunks_with_no_id_leave_a_translated_reply_its_own(bench, clouds):
    bench.worker(clouds.config("azure"))

    replies = [await bench.send(ask(stream=True)) for _ in range(2)]

    assert replies[0].events[0]["message"]["id"] != replies[1].events[0]["message"]["id"]


async def test_thinking_is_stripped_where_a_cloud_cannot_be_asked_to_drop_it(bench, clouds):
    clouds.foundry.script.append(clouds.foundry.error(400, "The block is bound to a different conversation."))
    bench.worker(clouds.config("foundry"))
    talk = Talk(model="m")
    talk.steps.append(("think", "Hm.", "QUJD" * 60))

    await bench.send(talk.use_tool().body(thinking={"type": "adaptive"}))

    first, second = clouds.foundry.seen
    assert b"Hm." in first.raw and b"Hm." not in second.raw
    assert not second.betas and second.body["thinking"] == {"type": "adaptive"}


async def test_embeddings_on_azure_are_priced_by_the_deployments_model(bench, clouds):
    bench.worker(clouds.config("azure", model="vectors", target='stands_for = "text-embedding-3-small"'))

    answer = await bench.send({"model": "m", "input": "Hello"}, "chat", action="embeddings")

    assert (answer.json["data"][0]["embedding"], clouds.azure.seen[0].model) == ([0.5], "vectors")
    assert (await bench.last()).cost_usd == pytest.approx(1000 * 0.02 / 1e6)


@pytest.mark.parametrize("name", CLAUDE_CLOUDS)
async def test_a_cloud_counts_the_tokens_that_the_call_then_uses(bench, clouds, name):
    bench.worker(clouds.config(name))
    thinking = {"type": "enabled", "budget_tokens": 4000}
    talk = Talk(model="m").use_tool().reply()

    counted = await bench.send(
        talk.body(thinking=thinking, cache_control=MARKER, max_tokens=None), action="count_tokens"
    )
    await bench.send(talk.body(thinking=thinking, max_tokens=5000))

    assert counted.json == {"input_tokens": clouds[name].calls[0].bill.total}
    assert "x-kedge-estimated" not in counted.headers


@pytest.mark.parametrize(("name", "model"), [("bedrock", ARN), ("azure", "gpt-4.1")])
async def test_a_count_is_estimated_where_the_cloud_has_none(bench, clouds, name, model):
    bench.worker(clouds.config(name, model=model))

    counted = await bench.send(Talk(model="m").body(), action="count_tokens")

    assert counted.json["input_tokens"] > 1000 and counted.headers["x-kedge-estimated"] == "true"


@pytest.mark.parametrize("name", CLAUDE_CLOUDS)
async def test_pings_of_one_token_keep_a_clouds_cache_warm(bench, clouds, name):
    clouds[name].simulator.clock = lambda: bench.now
    bench.worker(clouds.config(name) + "[cache]\nkeep_warm = true")
    talk = Talk(model="m")

    for seconds in [0] + [4500] * 5:
        await bench.wait(seconds)
        await bench.send(talk.use_tool("ok").marked(HOUR, stream=True))

    *_, before, ping, last = clouds[name].calls
    assert (ping.body["max_tokens"], ping.bill.read, last.bill.read) == (1, before.bill.total, before.bill.total)


CLAUDE_CODES = "claude-code-20250219,oauth-2025-04-20,fast-mode-2026-02-01,prompt-caching-scope-2026-01-05"


@pytest.mark.parametrize("name", ["bedrock", "vertex"])
@pytest.mark.parametrize(
    ("asked", "keys", "sent"),
    [
        ("", "", ()),
        (",advanced-tool-use-2025-11-20", "", ("tool-search-tool-2025-10-19",)),
        (",new-2027-01-01,context-1m-2025-08-07", "", ("context-1m-2025-08-07",)),
        (
            ",new-2027-01-01,context-1m-2025-08-07",
            'extra_betas = ["new-*"]',
            ("new-2027-01-01", "context-1m-2025-08-07"),
        ),
    ],
)
async def test_a_refused_beta_is_left_out_with_its_fields(bench, clouds, name, asked, keys, sent):
    bench.worker(clouds.config(name, keys))
    body = Talk(model="m").marked(MARKER | {"scope": "global"}, speed="fast", inference_geo="us")

    answer = await bench.send(body, headers={"anthropic-beta": CLAUDE_CODES + asked})

    assert clouds[name].seen[0].betas == sent
    assert {"speed", "inference_geo", "system.cache_control.scope"} < set(answer.headers["x-kedge-dropped"].split(", "))


@pytest.mark.parametrize(
    ("model", "asked", "sent", "has_top_marker", "lifetime"),
    [
        ("us.anthropic.claude-opus-5-5", NEW_VERSION, NEW_VERSION, True, "1h"),
        ("us.anthropic.claude-opus-5-5", "2023-06-01", "bedrock-2023-05-31", True, "1h"),
        ("us.anthropic.claude-opus-4-6-v1", NEW_VERSION, "bedrock-2023-05-31", False, "1h"),
        ("us.anthropic.claude-sonnet-4-20250514-v1:0", NEW_VERSION, "bedrock-2023-05-31", False, "5m"),
        (ARN, NEW_VERSION, "bedrock-2023-05-31", False, "1h"),
    ],
)
async def test_bedrock_gets_the_version_and_markers_that_each_model_takes(
    bench, clouds, model, asked, sent, has_top_marker, lifetime
):
    bench.worker(clouds.config("bedrock", model=model))

    await bench.send(Talk(model="m").use_tool().body(cache_control=HOUR), headers={"anthropic-version": asked})

    [call] = clouds.bedrock.calls
    assert clouds.bedrock.seen[0].body["anthropic_version"] == sent
    assert ("cache_control" in call.body, set(lifetimes(call.body))) == (has_top_marker, {lifetime})
    assert call.bill.fresh == 0


IMAGE = {"type": "image", "source": {"type": "url", "url": "https://images.invalid/a.png"}}
FILE = {"type": "document", "source": {"type": "file", "file_id": "file_1"}}
SEARCH = {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}


@pytest.mark.parametrize(
    ("name", "fields", "serves"),
    [
        ("bedrock", SEARCH, False),
        ("vertex", SEARCH, True),
        ("bedrock", {"tools": [{"type": "bash_20250124", "name": "bash"}]}, True),
        ("vertex", {"mcp_servers": [{"type": "url", "name": "a", "url": "https://mcp.invalid"}]}, False),
        ("vertex", {"mcp_servers": []}, True),
        ("bedrock", {"messages": [{"role": "user", "content": [IMAGE]}]}, False),
        ("bedrock", {"messages": [{"role": "user", "content": [FILE]}]}, False),
    ],
)
async def test_what_a_cloud_lacks_goes_to_the_next_target(bench, clouds, name, fields, serves):
    bench.worker(clouds.config(name).replace("}]", f"}}, {DEAR}]"))

    await bench.send(ask(**fields))

    assert (len(clouds[name].calls), len(bench.anthropic.calls)) == ((1, 0) if serves else (0, 1))


async def test_what_no_target_serves_is_refused_by_name(bench, clouds):
    bench.worker(clouds.config("bedrock"))

    answer = await bench.post(ask(**SEARCH))

    assert answer.status == 400 and "web_search_20250305" in answer.json["error"]["message"]


async def test_a_model_that_refuses_strict_tools_or_a_schema_is_still_answered(bench, clouds):
    bench.worker(clouds.config("bedrock").replace("}]", f"}}, {DEAR}]"))
    for field in ("output_config.format", "tools.0.custom.strict"):
        clouds.bedrock.script.append(clouds.bedrock.error(400, f"{field}: Extra inputs are not permitted"))

    await bench.send(ask(output_config={"format": {"type": "json_schema", "schema": {"type": "object"}}}))
    await bench.send(ask(tools=[{"name": "a", "input_schema": {"type": "object"}, "strict": True}]))

    assert "output_config" in bench.anthropic.calls[0].body
    assert clouds.bedrock.calls[0].body["tools"] == [{"name": "a", "input_schema": {"type": "object"}}]


@pytest.mark.parametrize("name", ["bedrock", "vertex"])
@pytest.mark.parametrize("model", ["../../other", "a/b?c=d#e", "a:b;c", "50% é@", "%2e%2e", ".."])
async def test_a_callers_model_name_stays_one_segment_of_the_path(bench, clouds, name, model):
    bench.worker(clouds.config(name, model="{model}").replace("[models.m]", '[models."*"]'))

    answer = await bench.post(ask(model))

    is_possible = model != ".."
    assert answer.status == (200 if is_possible else 400)
    assert [arrival.model for arrival in clouds[name].seen] == ([model] if is_possible else [])
    assert not clouds[name].refused


async def test_a_conversation_fails_over_between_regions_and_stays_where_it_is_warm(bench, clouds):
    async with Bedrock() as europe:
        europe.region = "eu-west-1"
        second = f'[providers.eu]\npreset = "bedrock"\nregion = "eu-west-1"\nbase_url = "{europe.url}"\n'
        target = '{ provider = "eu", model = "eu.anthropic.claude-sonnet-4-6" }'
        config = clouds.config("bedrock").replace("}]", f'}}, {target}]\nrouting = "least-cost"')
        bench.worker(second + config + "cooldown_seconds = 0.001")
        talk = Talk(model="m")

        await bench.send(talk.use_tool())
        clouds.bedrock.script.append(clouds.bedrock.error(503, "Unavailable.", "ServiceUnavailableException"))
        for _ in range(3):
            await bench.send(talk.use_tool())

    assert len(clouds.bedrock.calls) == 1 and extends(europe.calls[0], clouds.bedrock.calls[0])
    assert [call.bill.read for call in europe.calls] == [0, *(call.bill.total for call in europe.calls[:2])]


@pytest.mark.real_redis
async def test_a_fleet_runs_a_batch_on_bedrock_with_the_usual_variable(clouds):
    variables = {"AWS_BEARER_TOKEN_BEDROCK": KEY, "AWS_EC2_METADATA_DISABLED": "true"}
    requests = [{"custom_id": f"r{number}", "params": ask()} for number in range(3)]

    async with (
        Fleet(clouds.config("bedrock"), aggregators=0, env=variables) as fleet,
        anthropic.AsyncAnthropic(base_url=fleet.url, api_key="caller-key") as client,
    ):
        batch = await client.messages.batches.create(requests=requests)
        await until(lambda: has_ended(client, batch))
        results = [entry.result async for entry in await client.messages.batches.results(batch.id)]

    assert [result.message.content[0].text for result in results] == ["Done."] * 3
    assert {arrival.headers["authorization"] for arrival in clouds.bedrock.seen} == {f"Bearer {KEY}"}


async def has_ended(client, batch):
    return (await client.messages.batches.retrieve(batch.id)).processing_status == "ended"
