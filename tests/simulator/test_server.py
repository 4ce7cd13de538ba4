"""The simulated provider as the official SDKs see it."""

import asyncio
import json
import os

import aiohttp
import anthropic
import openai
import pytest

from kedge.simulator import Bill, Model, Reply, ToolCall
from kedge.simulator.server import BINDING_BETA, PATHS, Simulator

LONG = "word " * 1100
QUESTION = {"role": "user", "content": LONG}
BODY = {"model": "m", "max_tokens": 9, "messages": [QUESTION], "cache_control": {"type": "ephemeral"}}
INPUT = {"path": "a/rather/long/päth.py"}
WORK = Reply("I will read the file first.", [ToolCall("read", INPUT)], thinking="The answer is in the file.")
both_ways = pytest.mark.parametrize("streamed", [False, True])
every_dialect = pytest.mark.parametrize("dialect", PATHS)


@pytest.fixture
async def sim(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "OPENAI_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    async with Simulator(Model(binds_thinking=True)) as simulator:
        yield simulator


def options(sdk):
    # Loading certificates, which plain HTTP never uses, would take most of these tests' time.
    return {"api_key": "dummy", "max_retries": 0, "http_client": sdk.DefaultAsyncHttpxClient(verify=False)}


@pytest.fixture
async def claude(sim):
    async with anthropic.AsyncAnthropic(base_url=sim.url, **options(anthropic)) as client:
        yield client


@pytest.fixture
async def gpt(sim):
    sim.model = Model("explicit")
    async with openai.AsyncOpenAI(base_url=f"{sim.url}/v1", **options(openai)) as client:
        yield client


@pytest.fixture
async def post(sim):
    async with aiohttp.ClientSession(sim.url) as session:
        yield lambda dialect, **fields: session.post(PATHS[dialect], json={**BODY, "input": LONG, **fields})


@both_ways
async def test_a_messages_tool_loop_reads_what_it_wrote(sim, claude, streamed):
    async def send(*messages):
        if not streamed:
            return await claude.messages.create(**{**BODY, "messages": messages})
        async with claude.messages.stream(**{**BODY, "messages": messages}) as stream:
            return await stream.get_final_message()

    sim.script.append(WORK)
    first = await send(QUESTION)
    thought, said, call = first.content
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call.id, "content": "ok"}]}
    second = await send(QUESTION, first.to_param(), result)

    assert (thought.thinking, said.text, call.input, first.stop_reason) == (WORK.thinking, WORK.text, INPUT, "tool_use")
    assert first.usage.output_tokens == sim.calls[0].output_tokens > 10
    assert second.usage.cache_read_input_tokens == first.usage.cache_creation.ephemeral_5m_input_tokens > 1100
    assert (second.content[0].text, sim.calls[1].account) == ("Done.", "dummy")


@both_ways
async def test_a_chat_tool_loop_reads_what_it_wrote(sim, gpt, streamed):
    async def send(*messages):
        if not streamed:
            return await gpt.chat.completions.create(model="m", messages=messages)
        async with gpt.chat.completions.stream(
            model="m", messages=messages, stream_options={"include_usage": True}
        ) as s:
            return await s.get_final_completion()

    sim.script.append(WORK)
    first = await send(QUESTION)
    said = first.choices[0].message
    (call,) = said.tool_calls
    second = await send(QUESTION, said.model_dump(), {"role": "tool", "tool_call_id": call.id, "content": "ok"})

    assert (said.reasoning_content, said.content) == (WORK.thinking, WORK.text)
    assert json.loads(call.function.arguments) == INPUT
    assert second.usage.prompt_tokens_details.cached_tokens == first.usage.prompt_tokens_details.cache_write_tokens > 0
    assert second.usage.prompt_tokens == sim.calls[1].bill.total


@both_ways
async def test_a_responses_tool_loop_reads_what_it_wrote(sim, gpt, streamed):
    async def send(*items):
        if not streamed:
            return await gpt.responses.create(model="m", input=items)
        async with gpt.responses.stream(model="m", input=items) as stream:
            return await stream.get_final_response()

    sim.script.append(Reply(WORK.text, [*WORK.calls, ToolCall("exec", "ls -l")], WORK.thinking))
    first = await send(QUESTION)
    thought, _, function, custom = first.output
    results = [{"type": f"{c.type}_output", "call_id": c.call_id, "output": "ok"} for c in (function, custom)]
    second = await send(QUESTION, *(item.model_dump() for item in first.output), *results)

    assert thought.encrypted_content and thought.summary[0].text == WORK.thinking
    assert (first.output_text, json.loads(function.arguments), custom.input) == (WORK.text, INPUT, "ls -l")
    assert second.usage.input_tokens_details.cached_tokens == first.usage.input_tokens_details.cache_write_tokens > 0


async def test_a_chat_stream_has_no_usage_unless_asked(post):
    stream = await (await post("chat", stream=True)).text()
    assert "usage" not in stream and stream.endswith("data: [DONE]\n\n")


async def test_counting_tokens_writes_nothing(sim, claude):
    counted = await claude.messages.count_tokens(model="m", messages=[QUESTION], cache_control={"type": "ephemeral"})
    assert (await claude.messages.create(**BODY)).usage.cache_creation_input_tokens == counted.input_tokens
    assert (len(sim.counts), len(sim.calls)) == (1, 1)


async def test_both_sdks_list_the_model(claude, gpt):
    assert [(await client.models.list()).data[0].id for client in (claude, gpt)] == ["simulated"] * 2


async def test_calls_made_before_a_reply_begins_each_pay(sim, post):
    arrived = asyncio.Event()
    sim.respond = lambda call: arrived.set() or Reply(delay=0 if sim.calls else 60)
    slow = asyncio.ensure_future(post("messages"))
    await arrived.wait()
    await post("messages")
    await post("messages")
    slow.cancel()
    assert [call.bill.read > 0 for call in sim.calls] == [False, False, True]


async def test_a_ping_renews_the_cache_and_takes_no_scripted_reply(sim, claude):
    sim.script.append(Reply("Kept."))
    for now, limit in ((0, 0), (250, 1), (500, 9)):
        sim.clock = lambda now=now: now
        message = await claude.messages.create(**{**BODY, "max_tokens": limit})
    assert [(call.ping, call.output_tokens) for call in sim.calls[:2]] == [(True, 0), (True, 1)]
    assert message.content[0].text == "Kept." and message.usage.cache_read_input_tokens


async def test_errors_reach_the_sdks_and_cost_nothing(sim, claude, gpt):
    sim.respond = lambda call: Reply(status=429, message="Slow down.", headers={"retry-after": "7"})
    for sdk, create in ((anthropic, claude.messages.create), (openai, gpt.chat.completions.create)):
        with pytest.raises(sdk.RateLimitError, match="Slow down") as caught:
            await create(model="m", max_tokens=9, messages=[QUESTION])
        assert caught.value.response.headers["retry-after"] == "7" and caught.value.request_id
    assert [(call.status, call.bill) for call in sim.calls] == [(429, Bill())] * 2


@pytest.mark.parametrize("raw", [b"{", b"[]", b'{"model":"m","messages":[{"role":"user","content":"a"}]}'])
async def test_a_bad_body_is_a_recorded_400(sim, raw):
    async with aiohttp.request("POST", sim.url + PATHS["messages"], data=raw) as response:
        assert (response.status, [(await response.json())["error"]["message"]]) == (400, sim.rejections)
    assert not sim.calls


@every_dialect
@pytest.mark.parametrize("after", [0, 2])
async def test_an_error_event_ends_the_stream(sim, post, dialect, after):
    sim.script.append(Reply("Hello", error_after=after, message="Broke."))
    events = (await (await post(dialect, stream=True)).text()).strip().split("\n\n")
    assert len(events) == after + 1 and "Broke." in events[-1]
    assert bool(sim.calls[0].bill.total) == bool(after)


@both_ways
async def test_a_cut_reply_is_a_broken_connection(sim, post, streamed):
    sim.script.append(Reply("Hello", cut_after=2))
    with pytest.raises(aiohttp.ClientPayloadError):
        await (await post("messages", stream=streamed)).read()
    assert not sim.calls[0].hung_up


@every_dialect
@pytest.mark.parametrize("reply", [Reply("Hello", endless=True), Reply("Hello", pause=60)])
async def test_a_client_that_leaves_is_noticed(sim, post, dialect, reply):
    sim.script.append(reply)
    response = await post(dialect, stream=True)
    await response.content.readuntil(b"Hello")
    assert not sim.calls[0].hung_up
    response.close()
    async with asyncio.timeout(10):
        while not sim.calls[0].hung_up:
            await asyncio.sleep(0.001)


async def test_a_body_over_32_megabytes_is_served_and_need_not_be_kept(sim):
    sim.record = False
    raw = json.dumps(BODY).encode() + b" " * 33 * 2**20

    async def pieces():
        yield raw

    async with aiohttp.request("POST", sim.url + PATHS["messages"], data=pieces()) as response:
        assert response.status == 200
    assert (sim.calls[0].raw, sim.calls[0].body) == (b"", {}) and sim.calls[0].bill.written


def test_dropping_bound_thinking_needs_its_beta():
    sim = Simulator(Model(binds_thinking=True))
    sim.script.append(Reply("Yes.", thinking="Hm."))
    said = {"role": "assistant", "content": sim.answer("messages", BODY)[1]["content"]}
    thinking = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    edited = {**BODY, "system": "New.", "messages": [QUESTION, said, QUESTION], "thinking": thinking}

    assert sim.answer("messages", edited)[0] == 400
    status, whole = sim.answer("messages", edited, {"Anthropic-Beta": BINDING_BETA})
    assert (status, whole["input_transformations"][0]["path"]) == (200, "messages.1.content.0")
