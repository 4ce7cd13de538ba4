"""The official SDKs, through a real edge, Redis, two workers and an aggregator."""

import asyncio
import io
import uuid
from itertools import pairwise

import aiohttp
import anthropic
import openai
import pytest

from kedge.simulator import Model, Reply, ToolCall
from tests.gateway.talk import DIALECTS, Talk, extends, table

PATHS = {"messages": "/v1/messages", "chat": "/v1/chat/completions", "responses": "/v1/responses"}


@pytest.fixture
async def claude(fleet):
    async with anthropic.AsyncAnthropic(base_url=fleet.url, api_key="dummy", max_retries=0) as client:
        yield client


@pytest.fixture
async def gpt(fleet):
    async with openai.AsyncOpenAI(base_url=f"{fleet.url}/v1", api_key="dummy", max_retries=0) as client:
        yield client


@pytest.fixture
async def http(fleet):
    async with aiohttp.ClientSession(fleet.url, headers={"content-type": "application/json"}) as session:
        yield session


async def ask(claude, gpt, talk, stream):
    """The reply's text, and the name of the tool that it calls."""
    body = talk.body()
    if talk.dialect == "messages":
        if stream:
            async with claude.messages.stream(**body) as events:
                message = await events.get_final_message()
        else:
            message = await claude.messages.create(**body)
        return message.content[0].text, message.content[1].name
    if talk.dialect == "responses":
        if stream:
            async with gpt.responses.stream(**body) as events:
                response = await events.get_final_response()
        else:
            response = await gpt.responses.create(**body)
        return response.output_text, response.output[-1].name
    if not stream:
        message = (await gpt.chat.completions.create(**body)).choices[0].message
        return message.content, message.tool_calls[0].function.name
    # No chunk lacks a choice: this client did not ask for usage.
    deltas = [chunk.choices[0].delta async for chunk in await gpt.chat.completions.create(**body, stream=True)]
    return "".join(d.content or "" for d in deltas), next(d.tool_calls[0].function.name for d in deltas if d.tool_calls)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_tool_loop_stays_cached_and_rolls_up_to_the_providers_own_totals(
    provider, claude, gpt, http, dialect, stream
):
    provider.model = Model("markers" if dialect == "messages" else "automatic")
    provider.respond = lambda _: Reply("Let me see. 日本語 🙂", [ToolCall("query", {"n": 1})])
    talk = Talk(dialect, f"model-{uuid.uuid4().hex[:8]}")

    for _ in range(4):
        assert await ask(claude, gpt, talk.use_tool(), stream) == ("Let me see. 日本語 🙂", "query")

    calls = provider.calls
    assert all(extends(after, before) and after.bill.read == before.bill.total for before, after in pairwise(calls))
    row = {}
    async with asyncio.timeout(20):
        while row.get("requests") != 4:
            await asyncio.sleep(0.05)
            summary = await (await http.get("/v1/usage/summary?period=7d&group_by=model")).json()
            row = next((row for row in summary["rows"] if talk.model in row["key"]), {})
    kinds = {"input_tokens": "fresh", "cache_read_tokens": "read", "cache_write_tokens": "written"}
    assert {name: row[name] for name in kinds} == {n: sum(getattr(c.bill, k) for c in calls) for n, k in kinds.items()}
    assert row["output_tokens"] == sum(call.output_tokens for call in calls)


async def test_a_long_history_arrives_whole_though_workers_fetch_only_what_is_new(provider, http):
    talk = Talk()
    for number in range(4):
        body = talk.use_tool(table(number, 700), "Read").body()
        assert (await http.post("/v1/messages", json=body)).status == 200
        assert [turn["content"][0]["content"] for turn in provider.calls[-1].body["messages"][2::2]] == [
            s[3] for s in talk.steps[1:]
        ]


async def test_tokens_are_counted_and_models_listed(provider, claude, gpt):
    body = Talk().body()
    del body["max_tokens"]

    count = await claude.messages.count_tokens(**body)

    assert count.input_tokens > 1000 and len(provider.counts) == 1
    assert (await claude.models.list()).data and (await gpt.models.list()).data


async def test_the_providers_error_and_headers_reach_the_sdk(provider, claude):
    provider.script.append(Reply(status=429, message="Slow down.", headers={"retry-after": "90"}))

    with pytest.raises(anthropic.RateLimitError, match="Slow down") as raised:
        await claude.messages.create(**Talk().body())

    assert raised.value.response.headers["retry-after"] == "90" and raised.value.request_id


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_cut_stream_raises_in_the_sdk(provider, claude, gpt, dialect):
    provider.script.append(Reply("word " * 50, cut_after=5))

    with pytest.raises((anthropic.APIError, openai.APIError), match=r"connection|ended"):
        await ask(claude, gpt, Talk(dialect), stream=True)


async def test_a_websocket_is_declined_with_426(http):
    with pytest.raises(aiohttp.WSServerHandshakeError) as raised:
        await http.ws_connect("/v1/responses")

    assert raised.value.status == 426


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    ("body", "status"),
    [(b"{oops", 400), (b'{"model": 7}', 400), (b" " * (33 << 20), 413)],
    ids=["json", "type", "size"],
)
async def test_bad_input_gets_an_error_in_the_callers_dialect(provider, http, dialect, body, status):
    response = await http.post(
        PATHS[dialect], data=aiohttp.BytesIOPayload(io.BytesIO(body), content_type="application/json")
    )

    error = await response.json()
    assert (response.status, error.get("type"), provider.calls) == (
        status,
        "error" if dialect == "messages" else None,
        [],
    )
    assert error["error"]["message"]


async def test_a_key_in_anthropics_header_is_never_taken_for_openais(fleet, http):
    response = await http.get("/v1/models/unlisted", headers={"x-api-key": "dummy"})

    assert (response.status, (await response.json())["type"]) == (404, "error")
