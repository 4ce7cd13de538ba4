"""Responses clients on other models, and other clients on Responses models, through a gateway and strict providers."""

import json
from itertools import pairwise

import pytest
from openai import omit
from openai.lib.streaming.responses import ResponseStreamState
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from kedge.simulator import Model, Reply, ToolCall, offered
from shared import sse
from tests.gateway.talk import CLAUDE, Talk, extends, words
from tests.translate.rig import assemble

CONFIG = f"""
[providers.claude]
preset = "anthropic"
base_url = "ANTHROPIC"
api_key = "claude-key"
[providers.small]
preset = "compatible"
base_url = "CHEAP/v1"
api_key = "small-key"
[providers.gpt]
preset = "openai"
base_url = "OPENAI/v1"
api_key = "gpt-key"
dialects = {{ responses = "/responses" }}
[models]
anthropic.targets = [{{ provider = "claude", model = "{CLAUDE}" }}]
cheap.targets = [{{ provider = "small", model = "small" }}]
openai.targets = [{{ provider = "gpt", model = "gpt-5.5" }}]
both.targets = [{{ provider = "claude", model = "{CLAUDE}" }}, {{ provider = "gpt", model = "gpt-5.5" }}]
"""
PATCH = '*** Begin Patch\n+print("naïve\\n")\n*** End Patch\n'
TOOLS = [
    {
        "type": "custom",
        "name": "apply_patch",
        "format": {"type": "grammar", "syntax": "lark", "definition": "start: x"},
    },
    {"type": "namespace", "name": "clock", "description": "", "tools": [{"type": "function", "name": "wait"}]},
    {"type": "web_search"},
]
EVENT = TypeAdapter(ResponseStreamEvent)


@pytest.fixture(autouse=True)
def strict(bench):
    bench.anthropic.model = Model(binds_thinking=True, is_strict=True)
    bench.cheap.model = Model("automatic", is_strict=True)
    bench.openai.model = Model("automatic", is_strict=True)
    bench.worker(CONFIG)


def response_of(answer):
    """As the official SDK reads it, with every event checked against its types."""
    if answer.body.startswith(b"{"):
        Response.model_validate(answer.json)
        return answer.json
    state = ResponseStreamState(input_tools=omit, text_format=omit)
    for event in answer.events:
        state.handle_event(EVENT.validate_python(event))
    response = answer.events[-1]["response"]
    assert response["output"] == [event["item"] for event in answer.events if event["type"].endswith("item.done")]
    return response


class Codex:
    def __init__(self, bench, model, stream=True):
        self.bench = bench
        self.fields = {"model": model, "stream": stream, "tools": TOOLS, "reasoning": {"effort": "high"}}
        self.input = [{"role": "developer", "content": words("rules", 1500)}, {"role": "user", "content": "Go."}]

    async def send(self, **fields):
        self.answer = await self.bench.send(self.fields | {"input": self.input} | fields, "responses")
        response = response_of(self.answer)
        calls = [item for item in response["output"] if "call_id" in item]
        self.input += response["output"]
        self.input += [{"type": f"{c['type']}_output", "call_id": c["call_id"], "output": "ok"} for c in calls[::-1]]
        if not calls:
            self.input.append({"role": "user", "content": "Go on."})
        return response


def use_both_tools(request):
    patch, wait = offered(request.dialect, request.body)
    return Reply("On it.", [ToolCall(patch.name, {"input": PATCH}), ToolCall(wait.name, {})], thinking="Hm.")


def assert_warm(calls):
    assert len(calls) > 1
    for before, after in pairwise(calls):
        assert extends(after, before)
        assert after.bill.read >= before.bill.total


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("target", ["anthropic", "cheap"])
async def test_codex_gets_its_own_kinds_of_call_and_the_model_its_reasoning_back(bench, target, stream):
    provider = getattr(bench, target)
    provider.respond = use_both_tools
    codex = Codex(bench, target, stream)
    for _ in range(3):
        response = await codex.send()

    reasoning, message, patch, wait = response["output"]
    assert (reasoning["summary"][0]["text"], message["content"][0]["text"]) == ("Hm.", "On it.")
    assert (patch["type"], patch["name"], patch["input"]) == ("custom_tool_call", "apply_patch", PATCH)
    assert (wait["type"], wait["namespace"], wait["name"], wait["arguments"]) == (
        "function_call",
        "clock",
        "wait",
        "{}",
    )
    last = provider.calls[-1]
    assert last.raw.count(b'"Hm."') == 2
    assert response["usage"]["input_tokens"] == last.bill.total
    assert response["usage"]["input_tokens_details"]["cached_tokens"] == last.bill.read
    assert "tools.web_search" in codex.answer.headers["x-kedge-dropped"]
    assert_warm(provider.calls)


async def test_a_chat_model_gets_its_reasoning_back_from_a_client_that_drops_it(bench):
    bench.cheap.respond = use_both_tools
    codex = Codex(bench, "cheap")
    await codex.send()
    codex.input = [item for item in codex.input if item.get("type") != "reasoning"]
    await codex.send()
    assert bench.cheap.calls[-1].body["messages"][2]["reasoning_content"] == "Hm."


async def test_a_compaction_gets_its_tools_back_switched_off(bench):
    bench.anthropic.script.append(Reply(calls=[ToolCall("apply_patch", PATCH)], thinking="Hm."))
    codex = Codex(bench, "anthropic")
    await codex.send()
    codex.input.append({"role": "user", "content": "Sum up."})
    await codex.send(tools=[], parallel_tool_calls=False)
    first, last = bench.anthropic.calls
    assert last.body["tool_choice"] == {"type": "none"}
    assert extends(last, first)


async def test_carried_reasoning_does_not_stop_a_failover_and_stays_with_its_author(bench):
    bench.anthropic.script += [Reply("Claude's.", thinking="Hm."), Reply(status=529)]
    bench.openai.script.append(Reply("GPT's.", thinking="Well."))
    codex = Codex(bench, "both")
    await codex.send()
    await codex.send()
    await codex.send(model="anthropic")
    assert b"Claude's." in bench.openai.calls[-1].raw
    assert b"Hm." not in bench.openai.calls[-1].raw
    assert b"Hm." in bench.anthropic.calls[-1].raw
    assert b"Well." not in bench.anthropic.calls[-1].raw


async def test_the_reasoning_of_a_model_that_the_user_left_does_not_move_the_conversation(bench):
    other = 'other.targets = [{ provider = "small", model = "small" }, { provider = "openai", model = "gpt-5" }]'
    bench.worker(CONFIG + other)
    bench.openai.script.append(Reply("GPT's.", thinking="Well."))
    codex = Codex(bench, "openai")
    for model in ("openai", "other", "other"):
        await codex.send(model=model)
    assert (len(bench.openai.calls), len(bench.cheap.calls)) == (1, 2)


async def test_a_translated_conversation_is_kept_warm(bench):
    bench.worker(CONFIG + "[cache]\nkeep_warm = true")
    bench.anthropic.respond = use_both_tools
    codex = Codex(bench, "anthropic")
    codex.input[0]["content"] = words("rules", 20_000)
    await codex.send()
    await codex.send()
    await bench.wait(400)
    await codex.send()
    assert any(call.ping for call in bench.anthropic.calls)
    assert_warm([call for call in bench.anthropic.calls if not call.ping])


@pytest.mark.parametrize("target", ["anthropic", "cheap"])
async def test_a_failure_within_a_reply_fails_the_response(bench, target):
    getattr(bench, target).script.append(Reply(words(1, 50), error_after=5))
    answer = await bench.send({"model": target, "input": "Go.", "stream": True}, "responses")
    assert answer.events[-1]["type"] == "response.failed"
    assert answer.events[-1]["response"]["id"] == answer.events[0]["response"]["id"]


async def test_an_overflow_arrives_in_the_clients_words(bench):
    bench.anthropic.respond = lambda _: Reply(status=400, message="prompt is too long: 9 tokens > 8 maximum")
    answer = await bench.post({"model": "anthropic", "input": "Go."}, "responses")
    assert answer.json["error"]["code"] == "context_length_exceeded"
    bench.openai.respond = lambda _: Reply(status=400, message="Too much.", code="context_length_exceeded")
    answer = await bench.post(Talk("messages", "openai"))
    assert answer.json["error"]["message"].startswith("prompt is too long")


async def test_only_a_responses_provider_is_asked_to_compact(bench):
    answer = await bench.post({"model": "anthropic", "input": "Go."}, "responses", action="compact")
    assert (answer.status, bench.anthropic.calls) == (400, [])
    assert "compact" in answer.json["error"]["message"]


def echo_messages(answer):
    message = answer.json if answer.body.startswith(b"{") else assemble(sse.Reader().feed(bytes(answer.body)))
    calls = [block for block in message["content"] if block["type"] == "tool_use"]
    assert message["stop_reason"] == "tool_use"
    results = [{"type": "tool_result", "tool_use_id": call["id"], "content": "ok"} for call in calls]
    return [{"role": "assistant", "content": message["content"]}, {"role": "user", "content": results}]


def echo_chat(answer):
    [choice] = answer.json["choices"]
    message = {name: choice["message"][name] for name in ("role", "content", "tool_calls")}
    assert choice["finish_reason"] == "tool_calls"
    return [message, *({"role": "tool", "tool_call_id": call["id"], "content": "ok"} for call in message["tool_calls"])]


@pytest.mark.parametrize(
    ("dialect", "echo", "fields"),
    [
        ("messages", echo_messages, {"stream": True, "thinking": {"type": "adaptive"}}),
        ("messages", echo_messages, {}),
        ("chat", echo_chat, {}),
    ],
)
async def test_a_responses_model_gets_each_of_its_items_back_in_place(bench, dialect, echo, fields):
    calls = [ToolCall("query", {"n": 1}), ToolCall("Read", {})]
    bench.openai.respond = lambda _: Reply("On it.", calls, thinking=f"Thought {len(bench.openai.calls)}.")
    body = Talk(dialect, "openai").body(**fields)
    for _ in range(3):
        body["messages"] += echo(await bench.send(body, dialect, worker=bench.worker(CONFIG)))

    sent = bench.openai.calls[-1].body
    one_round = ["reasoning", "message", *["function_call"] * 2, *["function_call_output"] * 2]
    assert [item["type"] for item in sent["input"][2:]] == one_round * 2
    assert [item["summary"][0]["text"] for item in sent["input"][2::6]] == ["Thought 0.", "Thought 1."]
    assert sent["input"][3]["phase"] == "commentary"
    assert json.loads(sent["input"][4]["arguments"]) == {"n": 1}
    assert sent["store"] is False
    assert_warm(bench.openai.calls)
