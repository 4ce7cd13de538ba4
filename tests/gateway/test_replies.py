import pytest

from shared import sse
from shared.config import Config
from shared.simulator import Reply, ToolCall
from tests.gateway.talk import DIALECTS, Talk
from workers.pipeline.replies import DELTAS, Reading


def test_a_failed_response_counts_as_an_error():
    reading = Reading("responses", Config().providers["openai"])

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
    for reader in (sse.Reader(), sse.Reader(DELTAS[dialect])):
        events = [event for at in range(0, len(stream), size) for event in reader.feed(stream[at : at + size])]
        reading = Reading(dialect, Config().providers["openai"])
        for event in events:
            reading.see(event)
        passed = b"".join(event.encode() for event in events)
        results.append((passed, reading.tokens(long=False), reading.events, reading.calls_tools, reading.finished))

    assert results[0] == results[1] and (results[0][0], *results[0][3:]) == (stream, True, True)
    assert any(isinstance(event, sse.Run) for event in events)
