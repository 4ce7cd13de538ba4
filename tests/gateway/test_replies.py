"""How replies end, and what they cost, through a gateway whose providers answer as a script says."""

import asyncio
import contextlib
import os
import socket
import tomllib
import uuid

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from shared.config.settings import Config
from shared.dialects import DIALECTS
from tests.replies.streams import (
    DONE,
    OVERLOAD,
    STREAMS,
    WHOLE,
    chat,
    chunk,
    encoded,
    fragment,
    messages,
    responses,
)
from workers.assembly import build_gateway
from workers.spending.meter import Meter
from workers.state.saved_context import SavedContext

PRICE = "price = { input = 1, cache_read = 0.1, cache_write = 2, output = 10 }"
PATHS = {"messages": "messages", "completions": "chat", "responses": "responses"}


class Scripted:
    """The provider `first` gives `reply`: a response, a body, or payloads and pauses. `second` always works."""

    def __init__(self, bench):
        self.bench = bench
        self.seen = []

    async def answer(self, request):
        self.seen.append(request)
        body = await request.json()
        dialect = PATHS.get(request.path.split("/")[-1])
        healthy = STREAMS[dialect]() if body.get("stream") else WHOLE.get(dialect)
        reply = self.reply if request.path.startswith("/first") else healthy
        if callable(reply):
            return reply()
        if isinstance(reply, dict):
            return web.json_response(reply)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for step in reply:
            if isinstance(step, float):
                await asyncio.sleep(step)
            elif step is None:
                request.transport.close()
            else:
                await response.write(encoded(step))
        return response

    async def call(self, dialect, reply, *, client=None, spare=True, config="", post=(), model="m", **fields):
        self.reply = reply
        config += "\nfailover.retries = 0\n"
        names = ["first", "second"] if spare else ["first"]
        for name in names:
            config += f'providers.{name}.base_url = "{self.url}/{name}"\nproviders.{name}.api_key = "dummy"\n'
            config += f'providers.{name}.dialects.{dialect} = "{DIALECTS[dialect].route}"\n'
        price = f", {PRICE}" if model == "m" else ""
        targets = ", ".join(f'{{ provider = "{name}", model = "{model}"{price} }}' for name in names)
        worker = self.build(f"{config}models.m.targets = [{targets}]")
        client = DIALECTS[client or dialect]
        body = {"model": "m", "max_tokens": 99, "stream": True}
        body[client.history_field] = [{"role": "user", "content": f"Task {uuid.uuid4().hex}. " * 10}]
        return await self.bench.post(body | fields, client.name, worker=worker, **dict(post))

    def build(self, config):
        store = self.bench.store
        worker = build_gateway(Config.model_validate(tomllib.loads(config)), store, Meter(store))
        self.stack.push_async_callback(worker.close)
        return worker


@pytest.fixture
async def script(bench):
    script = Scripted(bench)
    app = web.Application()
    app.router.add_post("/{path:.*}", script.answer)
    async with contextlib.AsyncExitStack() as script.stack:
        server = await script.stack.enter_async_context(TestServer(app))
        script.url = str(server.make_url("")).rstrip("/")
        yield script


def kinds(answer):
    return [event.get("type") for event in answer.events]


def refusing(status, message):
    return lambda: web.json_response({"error": {"message": message}}, status=status)


@pytest.mark.parametrize(
    ("dialect", "reply"),
    [
        ("messages", [*messages()[:2], {"type": "ping"}, 0.01, OVERLOAD]),
        ("responses", [*responses()[:2], 0.01, {"type": "response.failed", "response": {"error": {"code": "x"}}}]),
        ("chat", [chunk({"role": "assistant", "content": ""}), 0.01, {"error": {"message": "Busy.", "code": 503}}]),
        ("chat", [chunk({}, "stop"), DONE]),
        ("chat", [chunk({"role": "assistant"}), b"data: {oops\n\n"]),
        ("chat", lambda: web.Response(text="<html>")),
        ("chat", refusing(402, "Pay up.")),
        ("messages", refusing(400, "Your credit balance is too low to access the Anthropic API.")),
    ],
)
async def test_a_failure_before_output_goes_to_the_next_target(script, dialect, reply):
    answer = await script.call(dialect, reply, stream_options={"include_usage": True})

    assert (answer.headers["x-kedge-target"], bytes(answer.body)) == ("second/m", encoded(*STREAMS[dialect]()))


async def test_an_empty_whole_reply_goes_to_the_next_target_and_both_are_metered(script, bench):
    answer = await script.call("chat", {"choices": [], "usage": {"prompt_tokens": 7}}, client="messages", stream=False)

    assert answer.json["content"][0]["text"] == "Fine."
    assert [(record.outcome, record.tokens.input) for record in await bench.records()] == [("failed", 7), ("ok", 50)]


async def test_a_model_may_have_nothing_to_add_to_a_tools_result(script):
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "run", "input": {}}]}
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "ok"}]}
    history = [{"role": "user", "content": "Go."}, call, result]

    answer = await script.call("messages", WHOLE["messages"] | {"content": []}, stream=False, messages=history)

    assert (answer.headers["x-kedge-target"], answer.json["content"]) == ("first/m", [])


@pytest.mark.parametrize("client", ["chat", "messages"])
async def test_a_connection_that_breaks_after_the_finish_reason_has_given_a_whole_reply(script, client):
    answer = await script.call("chat", [*chat()[:-1], 0.01, None], client=client)

    assert answer.body.endswith(DONE if client == "chat" else b'"message_stop"}\n\n')
    assert len(script.seen) == 1


async def test_half_a_call_ends_a_translated_stream_in_an_error(script):
    answer = await script.call("chat", chat(fragment('{"command": "rm -r /ho', "a", "run")), client="messages")

    assert kinds(answer)[-1] == "error" and "content_block_stop" not in kinds(answer)


async def test_codex_gets_the_providers_own_failure(script):
    error = {"code": "context_length_exceeded", "message": "Too much."}
    stream = [*responses()[:3], {"type": "error", "error": error}]
    stream += [{"type": "response.failed", "response": {"id": "r1", "error": error}}]

    assert (await script.call("responses", stream)).body == encoded(*stream)


@pytest.mark.parametrize(
    ("ending", "code"),
    [([], "server_error"), ([{"type": "error", "code": "slow_down", "message": "No."}], "slow_down")],
)
async def test_codex_gets_a_failure_that_the_provider_left_out(script, ending, code):
    last = (await script.call("responses", [*responses()[:3], *ending])).events[-1]

    assert (last["type"], last["response"]["id"], last["response"]["error"]["code"]) == ("response.failed", "r1", code)


async def test_a_response_that_stays_quiet_is_opened_before_the_keep_alives_begin(script):
    stream = [responses()[0], 0.2, OVERLOAD]

    answer = await script.call("responses", stream, config="limits.keep_alive_seconds = 0.001")

    assert kinds(answer) == ["response.created", "error", "response.failed"]


@pytest.mark.parametrize("stream", [True, False])
async def test_a_reply_does_not_end_well_unless_its_reasoning_is_stored(script, bench, monkeypatch, stream):
    monkeypatch.setattr(SavedContext, "keep_reasoning", lambda *_: None)
    reply = chat({"reasoning_content": "Hm."}, fragment("{}", "a", "run"))

    answer = await script.call("chat", reply, client="messages", stream=stream)

    assert b"Redis" in answer.body and b"message_stop" not in answer.body


async def test_an_interrupted_reply_is_estimated(script, bench):
    await script.call("messages", messages(["word " * 10] * 200)[:-3])

    record = await bench.last()
    assert (record.usage_is_estimated, record.tokens.input) == (True, 50)
    assert (record.tokens.output, record.cost_usd) == pytest.approx((2500, 0.025), rel=0.05)


async def test_a_reply_with_no_usage_is_estimated_and_one_with_usage_is_not(script, bench):
    await script.call("chat", [*chat()[:-2], DONE])
    await script.call("chat", chat())

    guessed, told = await bench.records()
    assert guessed.usage_is_estimated and guessed.tokens.input > 90 and guessed.tokens.output == 2
    assert guessed.cost_usd == guessed.baseline_usd > 0
    assert not told.usage_is_estimated


async def test_the_output_count_that_opens_a_stream_is_not_taken_for_the_last(script, bench):
    stream = messages(["word " * 80])
    stream[-2]["usage"] = {"input_tokens": 0, "output_tokens": 0}

    await script.call("messages", stream)

    record = await bench.last()
    assert (record.usage_is_estimated, record.tokens.input, record.tokens.output) == (True, 50, 100)


async def test_usage_inside_a_choice_is_read(script, bench):
    last = chunk({}, "stop")
    last["choices"][0]["usage"] = chat()[-2]["usage"]

    answer = await script.call("chat", [*chat()[:2], last, DONE], client="messages")

    assert (answer.events[-2]["usage"]["input_tokens"], (await bench.last()).tokens.input) == (50, 50)


async def test_an_advisor_is_billed_at_its_own_price(script, bench):
    advice = {"type": "advisor_message", "model": "claude-opus-4-6", "input_tokens": 1000, "output_tokens": 100}
    reply = WHOLE["messages"] | {"usage": {"input_tokens": 50, "output_tokens": 5, "iterations": [advice]}}
    config = 'providers.first.preset = "anthropic"'

    await script.call("messages", reply, model="claude-haiku-4-5", config=config, stream=False)

    record = await bench.last()
    assert (record.tokens.input, record.cost_usd) == (1050, pytest.approx((50 + 5 * 5 + 1000 * 5 + 100 * 25) / 1e6))


async def test_headers_go_by_their_whole_names_and_betas_are_merged(script):
    sent = {"originator": "codex", "x-app-key": "secret", "anthropic-key": "secret", "anthropic-beta": "a,b"}
    given = {"anthropic-ratelimit-tokens-remaining": "5", "anthropic-organization-id": "secret"}
    config = 'providers.first.headers = { Anthropic-Beta = "b, c" }'

    def reply():
        return web.json_response(WHOLE["messages"], headers=given)

    answer = await script.call("messages", reply, config=config, post={"headers": sent})

    got = script.seen[0].headers
    assert (got["originator"], got.getall("anthropic-beta")) == ("codex", ["a,b,c"])
    assert answer.headers["anthropic-ratelimit-tokens-remaining"] == "5"
    assert "secret" not in [*got.values(), *answer.headers.values()]


@pytest.mark.parametrize("reply", [refusing(404, "No route."), refusing(400, "max_tokens?"), {"id": "msg_1"}])
async def test_a_target_that_cannot_count_still_yields_a_figure(script, reply):
    answer = await script.call("messages", reply, post={"action": "count_tokens"}, stream=False)

    assert answer.json["input_tokens"] > 90 and answer.headers["x-kedge-estimated"] == "true"


@pytest.mark.parametrize("bypassed", ["", "127.0.0.1"])
async def test_all_proxy_is_used_unless_no_proxy_names_the_host(script, monkeypatch, bypassed):
    """The provider is a port on which nothing listens, so only the proxy can answer for it."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("ALL_PROXY", script.url.removeprefix("http://"))
    monkeypatch.setenv("NO_PROXY", bypassed)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        script.url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        answer = await script.call("chat", chat(), spare=False)

    assert answer.status == (502 if bypassed else 200)
