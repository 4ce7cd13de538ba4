import json

import pytest

from kedge.simulator import Model, Reply, ToolCall
from tests.gateway.conftest import CHEAP, DEAR
from tests.gateway.talk import Talk, extends, markers, words
from tests.gateway.test_anchor import think

TOO_MANY = Reply(status=400, message="The valid range of max_tokens is [1, 300]")
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}


def serving(*targets):
    return f"[models.agent]\ntargets = [{', '.join(targets)}]\n"


async def test_a_named_limit_is_tried_at_once_and_every_worker_remembers_it_for_that_tenant(bench):
    bench.anthropic.script.append(TOO_MANY)
    await bench.send(Talk())
    await bench.send(Talk(), worker=bench.worker())
    await bench.send(Talk(), tenant="other")

    assert [call.body["max_tokens"] for call in bench.anthropic.calls] == [500, 300, 300, 500]


async def test_a_limit_is_retried_only_once(bench):
    bench.anthropic.script += [TOO_MANY, Reply(status=400, message="max_tokens must be at most 200")]

    answer = await bench.post(Talk())

    assert (answer.status, len(bench.anthropic.calls)) == (400, 2)
    assert b"at most 200" in answer.body


async def test_a_session_comes_back_from_a_provider_that_signed_its_own_thinking(bench):
    talk = await think(bench, Talk())
    for signature in ("theirs1", "theirs2"):
        talk.steps.append(("think", "Hm.", signature))
        talk.use_tool()
    await bench.send(talk.body(thinking={"type": "adaptive"}))
    await think(bench, talk)
    await bench.send(talk.body(thinking={"type": "adaptive"}), worker=bench.worker())

    assert [record.status for record in await bench.records()] == [200, 400, 200, 200, 200]
    *_, back, later = bench.anthropic.calls
    turns = [turn["content"][0] for turn in later.body["messages"] if turn["role"] == "assistant"]
    assert [block["type"] for block in turns] == ["thinking", "tool_use", "tool_use", "thinking"]
    assert extends(later, back)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("client", "provider"),
    [("messages", "anthropic"), ("chat", "cheap"), ("responses", "cheap"), ("messages", "cheap")],
)
async def test_a_call_comes_back_under_the_clients_name_for_its_tool(bench, client, provider, stream):
    bench.worker(serving(DEAR if provider == "anthropic" else CHEAP))
    simulator = getattr(bench, provider)
    talk = Talk(client, "agent")
    talk.tools = ["mcp__" + "inventory_" * 8]
    await bench.send(talk)
    [tool] = simulator.calls[0].body["tools"]
    alias = tool.get("function", tool)["name"]
    simulator.script.append(Reply(calls=[ToolCall(alias, {})]))

    answer = await bench.send(talk.body(stream=stream), client)

    assert len(alias) <= 64
    assert json.dumps(talk.tools[0]).encode() in answer.body
    assert alias.encode() not in answer.body


async def test_an_image_goes_to_a_target_with_eyes_unless_that_is_down(bench):
    bench.worker('lacks = ["images"]\n' + serving(CHEAP, DEAR))
    body = Talk(model="agent").body(messages=[{"role": "user", "content": [IMAGE]}])
    await bench.send(body)
    assert (len(bench.cheap.calls), len(bench.anthropic.calls)) == (0, 1)

    bench.anthropic.script.append(Reply(status=529))
    answer = await bench.send(body)

    assert "image" in bench.cheap.calls[0].body["messages"][-1]["content"]
    assert "images" in answer.headers["x-kedge-dropped"]


@pytest.mark.parametrize(("window", "status"), [(100_000, 200), (900_000, 400)])
async def test_an_overflow_goes_on_only_to_a_larger_window(bench, window, status):
    bench.worker(serving(CHEAP, DEAR.replace(" }", ", context_window = 200_000 }")))
    message = f"This model's maximum context length is {window} tokens. Your messages resulted in 999999 tokens."
    bench.cheap.script.append(Reply(status=400, message=message))

    assert (await bench.post(Talk(model="agent"))).status == status


async def test_a_message_that_will_be_cleared_gets_no_marker(bench):
    scoped = {"role": "system", "clear_at": "next_user_message", "content": "3 steps left."}
    await bench.post(Talk().body(messages=[{"role": "user", "content": words("task", 2000)}, scoped]))

    before, last = bench.anthropic.calls[0].body["messages"]
    assert markers(before)
    assert last == scoped


@pytest.mark.parametrize(("token", "is_marked"), [("sk-key", True), ("eyJ.login", False)])
async def test_a_chatgpt_login_gets_no_cache_settings(bench, token, is_marked):
    bench.openai.model = Model("explicit", lifetimes=(1800, 43200))
    body = Talk("responses", "gpt-5.6").use_tool().body(prompt_cache_retention="24h")
    await bench.send(body, "responses", headers={"authorization": f"Bearer {token}"})

    sent = json.dumps(bench.openai.calls[0].body)
    assert ["prompt_cache_breakpoint" in sent, "prompt_cache_retention" in sent] == [is_marked] * 2
