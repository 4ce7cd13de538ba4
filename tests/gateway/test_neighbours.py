"""What one tenant's faults and replies leave for the others."""

import asyncio
import json
import threading
import tracemalloc
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from kedge.simulator import Reply
from shared import wire
from shared.queue.allowance import Allowance
from shared.queue.protocol import LARGE_BODY_BYTES
from tests.fleet import free_port
from tests.gateway.conftest import CHEAP
from tests.gateway.talk import Talk
from tests.gateway.test_route import routes, told
from tests.trust.client import until
from workers import offload
from workers.pipeline.reply.reader import ReplyReader
from workers.serving import exchange, prepare, whole_reply

SHARED_KEY = f"""
[failover]
cooldown_seconds = 3600
[limits]
reply_mb = 0.01
[providers.first]
preset = "anthropic"
base_url = "ANTHROPIC"
api_key = "configured"
[providers.gone]
base_url = "http://127.0.0.1:{free_port()}/v1"
api_key = "configured"
"""


async def moved_by_a_call(bench, provider):
    """The tenants whose next call passes over the first target."""
    bench.worker(routes(targets=(f'{{ provider = "{provider}", model = "m" }}', CHEAP), extra=SHARED_KEY))
    await bench.send(Talk(model="agent"), tenant="ada")
    answers = {tenant: await bench.send(Talk(model="agent"), tenant=tenant) for tenant in ("ada", "bob")}
    return [tenant for tenant, answer in answers.items() if told(answer)[1] == "cooldown"]


@pytest.mark.parametrize(
    ("reply", "moved"),
    [
        (Reply("word " * 9000), []),
        (Reply(""), ["ada"]),
        (Reply(status=500), ["ada"]),
        (Reply(status=504), ["ada"]),
        (Reply(status=429), ["ada"]),
        (Reply(status=529), ["ada", "bob"]),
        (Reply(status=401), ["ada", "bob"]),
        (Reply(status=402), ["ada", "bob"]),
    ],
)
async def test_a_fault_moves_only_those_whom_it_is_about(bench, reply, moved):
    bench.anthropic.script.append(reply)

    assert await moved_by_a_call(bench, "first") == moved


async def test_a_target_that_cannot_be_reached_moves_every_tenant(bench):
    assert await moved_by_a_call(bench, "gone") == ["ada", "bob"]


async def test_a_large_reply_is_parsed_and_a_large_request_routed_off_the_event_loop(bench, monkeypatch):
    threads = []

    def noted(work):
        return lambda *given: threads.append(threading.current_thread()) or work(*given)

    monkeypatch.setattr(ReplyReader, "read_body", noted(ReplyReader.read_body))
    monkeypatch.setattr(prepare, "route", noted(prepare.route))
    monkeypatch.setattr(offload, "LIGHT_BYTES", 100)
    bench.worker(routes())

    await bench.send(Talk(model="agent").use_tool())

    assert len(threads) == 2 and threading.main_thread() not in threads


async def test_no_turn_of_a_long_history_is_parsed_or_written_on_the_event_loop_for_a_translated_call(
    bench, monkeypatch
):
    on_the_loop = []

    def noted(work):
        def run(*given):
            if threading.current_thread() is threading.main_thread():
                on_the_loop.append(work)
            return work(*given)

        return run

    bench.worker(routes(targets=(CHEAP,)))
    talk = Talk(model="agent")
    for number in range(200):
        talk.use_tool(f"{number} {'x' * 1000}")
    body = json.dumps(talk.body()).encode()
    monkeypatch.setattr(wire, "loads", noted(wire.loads))
    monkeypatch.setattr(wire, "dumps", noted(wire.dumps))

    await bench.send(body)

    assert 0 < len(on_the_loop) < 100


async def test_large_replies_count_for_their_size_and_keep_only_their_own_tenants_large_ones_waiting(monkeypatch):
    large = LARGE_BODY_BYTES + 1
    monkeypatch.setattr(whole_reply, "UNKNOWN_BYTES", 3 * large)
    monkeypatch.setattr(whole_reply, "_room", Allowance(8 * large))

    def read(tenant, size):
        async def pieces():
            yield b"x" * size

        return asyncio.create_task(whole_reply.read_whole(SimpleNamespace(pieces=pieces), tenant, held))

    with ExitStack() as held:
        greedy = [read("greedy", large) for _ in range(7)]
        await asyncio.gather(read("greedy", large - 1), read("modest", large))
        assert [task.done() for task in greedy] == [True] * 6 + [False]

        held.close()
        assert len(await greedy[-1]) == large


async def test_a_reply_that_has_come_is_metered_though_its_call_is_cancelled_before_it_is_parsed(bench, monkeypatch):
    may_parse = threading.Event()
    has_come = asyncio.Event()

    async def read_whole(*given):
        body = await whole_reply.read_whole(*given)
        has_come.set()
        return body

    monkeypatch.setattr(exchange, "read_whole", read_whole)
    bench.anthropic.script.append(Reply("word " * 40_000))
    busy = asyncio.create_task(offload.compute("default", 1 << 30, may_parse.wait, 30))
    calling = asyncio.create_task(bench.post(Talk().body(max_tokens=60_000)))
    await has_come.wait()

    for _ in range(2):
        calling.cancel()
        await asyncio.sleep(0.01)
    may_parse.set()
    await asyncio.wait([busy, calling])

    record = await bench.last()
    assert calling.cancelled()
    assert record.tokens.output >= 40_000 and not record.usage_is_estimated


async def test_a_call_that_awaits_its_reply_holds_no_second_copy_of_its_body(bench):
    await bench.send(Talk())
    talk = Talk()
    for number in range(40):
        talk.use_tool(f"{number} {'x' * 20_000}")
    body = json.dumps(talk.body()).encode()
    bench.anthropic.script.append(Reply("Late.", delay=60))
    tracemalloc.start()

    calling = asyncio.create_task(bench.post(body, headers={"x-kedge-compression": "off"}))
    await until(lambda: len(bench.anthropic.calls) == 2)

    # The simulator parses with another library.
    ours = [tracemalloc.Filter(True, f"*/{name}/*") for name in ("workers", "simplejson")]
    held = sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces(ours).traces)
    tracemalloc.stop()
    calling.cancel()
    await asyncio.wait([calling])
    assert held < len(body) / 2
