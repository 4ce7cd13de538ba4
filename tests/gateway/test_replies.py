import contextlib

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from kedge.simulator import Reply, ToolCall
from shared import sse
from shared.config.settings import Config
from shared.dialects import DIALECTS, RESPONSES
from tests.gateway.talk import Talk
from workers.pipeline.reply.reader import ReplyReader


def test_a_failed_response_counts_as_an_error():
    reading = ReplyReader(RESPONSES, Config().providers["openai"])

    reading.see(sse.named({"type": "response.failed", "response": {"error": {"code": "rate_limit_exceeded"}}}))

    assert (reading.error, reading.finished) == (429, True)


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("size", [1, 7, 200, 10_000])
async def test_passing_runs_of_deltas_unread_changes_neither_the_stream_nor_its_reading(bench, dialect, size):
    tricky = 'data: {"error": 1, "finish_reason": "stop"}\n\nevent: message_stop\n'
    for provider in (bench.anthropic, bench.openai):
        provider.script.append(Reply(tricky, [ToolCall("query", {"usage": {}})]))
    options = {"include_usage": True} if dialect == "chat" else None
    stream = bytes((await bench.send(Talk(dialect).body(stream=True, stream_options=options), dialect)).body)

    results = []
    for reader in (sse.Reader(), sse.Reader(DIALECTS[dialect].deltas)):
        events = [event for at in range(0, len(stream), size) for event in reader.feed(stream[at : at + size])]
        reading = ReplyReader(DIALECTS[dialect], Config().providers["openai"])
        for event in events:
            reading.see(event)
        passed = b"".join(event.encode() for event in events)
        results.append((passed, reading.tokens(long=False), reading.events, reading.calls_tools, reading.finished))

    assert results[0] == results[1] and (results[0][0], *results[0][3:]) == (stream, True, True)
    assert any(isinstance(event, sse.Run) for event in events)


async def answering(bench, stack, body, content_type):
    """A provider that gives these bytes to every call."""

    async def answer(_):
        return web.Response(body=body, content_type=content_type)

    app = web.Application()
    app.router.add_post("/v1/messages", answer)
    server = await stack.enter_async_context(TestServer(app))
    odd = f'[providers.odd]\npreset = "anthropic"\nbase_url = "{server.make_url("")}"\n[failover]\nretries = 0\n'
    bench.worker(odd + '[models.odd]\ntargets = [{ provider = "odd", model = "odd" }]')


async def test_a_cut_stream_that_a_proxy_closed_with_done_ends_in_an_error(bench):
    stream = sse.named({"type": "message_start", "message": {}}).encode() + sse.DONE.encode()
    async with contextlib.AsyncExitStack() as stack:
        await answering(bench, stack, stream, "text/event-stream")
        answer = await bench.send(Talk(model="odd").body(stream=True))

    assert [event["type"] for event in answer.events] == ["message_start", "error"]
    assert sse.DONE.data not in answer.body


async def test_an_error_sent_with_a_200_is_an_error(bench):
    async with contextlib.AsyncExitStack() as stack:
        await answering(
            bench, stack, b'{"error": {"type": "overloaded_error", "message": "Busy."}}', "application/json"
        )
        answer = await bench.post(Talk(model="odd"))

    assert (answer.status, answer.json["error"]["message"], (await bench.last()).outcome) == (529, "Busy.", "failed")
