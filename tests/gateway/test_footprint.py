"""What a call costs and keeps."""

import asyncio
import gc
import json
import sys
import threading
import tracemalloc
from collections import deque

import pytest

from kedge.simulator import Reply, ToolCall
from shared import wire
from shared.dialects.errors import Refusal
from shared.queue.protocol import Envelope, piece_digests
from shared.recent import STALE_SECONDS, Recent
from tests.gateway.conftest import DEAR
from tests.gateway.talk import DIALECTS, Talk, table, words
from tests.team.test_spending import document, pdf
from tests.trust.client import until
from workers import offload, shelf
from workers.pipeline.edits import anchor
from workers.pipeline.edits.compress import index as source_index
from workers.pipeline.edits.compress import source
from workers.pipeline.history import parse
from workers.pipeline.history.chain import History
from workers.pipeline.planning.ping import Ping
from workers.serving.histories import Histories
from workers.sink import Collected
from workers.spending import worst_case

ENVELOPE = Envelope("id", "default", "messages", headers={"x-api-key": "key"})


def long_talk(name="", dialect="messages"):
    talk = Talk(dialect)
    for number in range(20):
        talk.use_tool(f"{name}{words(number, 800)}")
    return talk


def held_by_kedge():
    """The bytes that it has kept since tracing began, which this ends."""
    ours = [tracemalloc.Filter(True, f"*/{name}/*") for name in ("workers", "shared", "simplejson")]
    traces = tracemalloc.take_snapshot().filter_traces(ours).traces
    tracemalloc.stop()
    return sum(trace.size for trace in traces)


def encoded(body):
    return json.dumps(body).encode()


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_only_new_turns_are_parsed_though_the_bodies_would_not_fit_in_memory(dialect):
    histories, envelope = Histories(memory_mb=1), Envelope("id", "default", dialect)
    talks = [long_talk(f"{number} ", dialect) for number in range(12)]
    earlier = [(await histories.read(envelope, encoded(talk.body()))).turns for talk in talks]

    later = [(await histories.read(envelope, encoded(talk.use_tool().body()))).turns for talk in talks]

    assert sum(len(encoded(talk.body())) for talk in talks) > 2**20
    assert all(old[-1] is new[len(old) - 1] for old, new in zip(earlier, later, strict=True))


async def test_forks_in_flight_each_keep_their_own_text():
    histories, talk = Histories(memory_mb=1), long_talk()
    bodies = [talk.body(), talk.body(system="Longer. " * 9), talk.body() | {"messages": talk.body()["messages"][:21]}]
    first, *others = [await histories.read(ENVELOPE, encoded(body)) for body in bodies]

    assert [json.loads(history.request.encode()) for history in others] == bodies[1:]
    del others
    assert json.loads(first.request.encode()) == bodies[0]


async def test_a_list_that_only_looks_like_the_turns_is_not_taken_for_them():
    histories, body = Histories(memory_mb=1), long_talk().body()
    await histories.read(ENVELOPE, encoded(body))
    decoy = {"metadata": {"messages": body["messages"]}} | body | {"messages": body["messages"][:1]}

    assert json.loads((await histories.read(ENVELOPE, encoded(decoy))).request.encode()) == decoy


async def test_the_limit_on_commas_counts_those_in_turns_that_are_not_read_again(monkeypatch):
    monkeypatch.setattr(parse, "MAX_SEPARATORS", 50_000)
    histories = Histories(memory_mb=1)
    talk = Talk()
    for _ in range(4):
        await histories.read(ENVELOPE, encoded(talk.use_tool("," * 10_000).body()))

    with pytest.raises(Refusal, match="commas"):
        await histories.read(ENVELOPE, encoded(talk.use_tool("," * 10_000).body()))


class Stalled(Collected):
    """A client that takes the start of its reply, and no more."""

    def __init__(self):
        super().__init__()
        self.is_light = asyncio.Event()

    def lightened(self):
        self.is_light.set()

    async def confirm(self):
        if self.is_wanted():
            return
        self.is_light.set()
        await asyncio.Event().wait()


async def test_a_call_lets_go_of_its_body_once_its_reply_has_begun(bench):
    body, sink, holders = encoded(long_talk().body(stream=True)), Stalled(), []
    idle = sys.getrefcount(body)
    sink.lightened = lambda: holders.append(sys.getrefcount(body) - idle)
    bench.anthropic.script.append(Reply(text="Fine. " * 50))

    await bench.worker().answer(ENVELOPE, body, sink)

    assert (sink.status, holders) == (200, [0])


@pytest.mark.parametrize(
    ("fields", "is_kept"), [({}, True), ({"thinking": {"type": "enabled", "budget_tokens": 1024}}, False)]
)
async def test_with_keep_warm_a_call_keeps_its_body_only_if_it_can_be_pinged(bench, fields, is_kept):
    sink = Stalled()

    await bench.worker("[cache]\nkeep_warm = true").answer(
        ENVELOPE, encoded(long_talk().body(max_tokens=2000, **fields)), sink
    )

    assert (sink.status, sink.is_light.is_set()) == (200, not is_kept)


async def test_a_call_that_is_held_for_pings_does_not_keep_its_tenants_gaps(bench, monkeypatch):
    pings = []
    after = Ping.after
    monkeypatch.setattr(Ping, "after", lambda *given: pings.append((given[0], after(*given))) or pings[-1][1])
    bench.worker("[cache]\nkeep_warm = true")

    await bench.send(long_talk())

    [(call, ping)] = pings
    assert call.snapshot.gaps and not ping.call.snapshot.gaps and not ping.plan.forecast.gaps


async def test_counting_a_pdfs_pages_for_a_budget_leaves_none_of_its_text(bench):
    bench.worker("[tenants.default]\nbudget_usd = 1000")

    def asking(data):
        return encoded(Talk().body(messages=[{"role": "user", "content": [document(data=data)]}]))

    await bench.send(asking(pdf(1)))
    body = asking("QUJD" * 100_000)
    tracemalloc.start()

    await bench.send(body)

    bench.anthropic.calls.clear()
    assert held_by_kedge() < len(body) / 2


async def test_one_tenants_pdfs_keep_no_others_waiting_to_be_counted(bench, monkeypatch):
    may_end = threading.Event()
    slow = []
    monkeypatch.setattr(worst_case, "_pages", lambda data: data == "Qm9i" or slow.append(data) or may_end.wait(30))
    bench.worker("[tenants.ada]\nbudget_usd = 1000\n[tenants.bob]\nbudget_usd = 1000")

    def send(tenant, data):
        body = Talk().body(messages=[{"role": "user", "content": [document(data=data)]}])
        return asyncio.create_task(bench.send(body, tenant=tenant))

    adas = [send("ada", f"QQ{number:02}") for number in range(40)]
    await until(lambda: slow)
    await asyncio.sleep(0.1)
    try:
        await asyncio.wait_for(send("bob", "Qm9i"), 10)
        assert len(slow) == 1
    finally:
        may_end.set()
        await asyncio.gather(*adas)


async def test_a_translated_call_leaves_one_copy_of_its_text(bench):
    worker = bench.worker(f"[models.agent]\ntargets = [{DEAR}]")
    await bench.send(Talk("chat", "agent").use_tool())
    talk = Talk("chat", "agent")
    for number in range(50):
        talk.use_tool(f"{number} {'x' * 20_000}")
    body = encoded(talk.body(stream=True))
    tracemalloc.start()

    await bench.send(body, "chat", worker=worker, headers={"x-kedge-compression": "off"})

    bench.anthropic.calls.clear()
    assert len(body) < held_by_kedge() < 1.5 * len(body)


async def test_a_translated_call_chains_only_its_new_blocks(bench, monkeypatch):
    bench.worker(f"[models.agent]\ntargets = [{DEAR}]")
    talk = long_talk(dialect="chat")
    await bench.send(talk.body(model="agent"), "chat")
    chained = []
    add_turn = History._add_turn
    monkeypatch.setattr(History, "_add_turn", lambda *given: chained.append(1) or add_turn(*given))

    await bench.send(talk.use_tool().body(model="agent"), "chat")

    assert len(chained) == 4  # A call and its result, in each dialect.


async def test_a_cancelled_call_frees_its_body_without_the_garbage_collector(bench):
    body, sink = encoded(long_talk().body(stream=True)), Stalled()
    sink.is_wanted = lambda: False
    idle = sys.getrefcount(body)
    gc.disable()
    try:
        call = asyncio.create_task(bench.worker().answer(ENVELOPE, body, sink))
        await sink.is_light.wait()
        assert sys.getrefcount(body) > idle
        call.cancel()
        await asyncio.wait([call])
        del call
        await asyncio.sleep(0)
        assert sys.getrefcount(body) == idle
    finally:
        gc.enable()


async def test_bodies_that_wait_are_compressed_and_come_back_whole(monkeypatch):
    monkeypatch.setattr(shelf, "PLAIN_BYTES", 0)
    monkeypatch.setattr(shelf, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(shelf, "_latest", deque())  # Other tests' bodies would be compressed too, and counted.
    monkeypatch.setattr(shelf, "_latest_sizes", deque())
    text = words("shelf", 2000).encode() * 40
    sizes = (10, 2**15, 2**15 + 1, 9 * 2**15, len(text))
    tracemalloc.start()
    shelved = [shelf.Shelved("default", text[:size], piece_digests(text[:size])) for size in sizes]
    await asyncio.sleep(0.05)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert held < len(text) / 2
    assert [body.read() for body in shelved] == [text[:size] for size in sizes]


async def test_a_ping_sends_the_history_of_a_body_that_was_compressed(bench, monkeypatch):
    monkeypatch.setattr(shelf, "PLAIN_BYTES", 0)
    bench.worker("[cache]\nkeep_warm = true")
    body = encoded(long_talk().body())
    idle = sys.getrefcount(body)
    bench.anthropic.script.append(Reply(calls=[ToolCall("query", {}, "call_next")]))
    await bench.send(body)
    await asyncio.sleep(0.05)
    assert sys.getrefcount(body) == idle

    await bench.wait(280)

    call, ping = bench.anthropic.calls
    assert ping.ping and ping.body["messages"] == call.body["messages"]


async def test_conversations_of_a_few_huge_turns_count_for_their_text():
    histories = Histories(memory_mb=1)
    bodies = [encoded(Talk().use_tool(f"{number} " * 300_000).body()) for number in range(8)]
    turns = [(await histories.read(ENVELOPE, body)).turns[-1] for body in bodies]

    assert (await histories.read(ENVELOPE, bodies[-1])).turns[-1] is turns[-1]
    assert (await histories.read(ENVELOPE, bodies[0])).turns[-1] is not turns[0]


async def test_a_tenant_that_fills_the_room_for_digests_takes_none_from_another():
    histories, body = Histories(memory_mb=1), encoded(long_talk().body())
    turn = (await histories.read(ENVELOPE, body)).turns[-1]
    for number in range(30):
        await histories.read(Envelope("id", "greedy", "messages"), encoded(long_talk(f"{number} ").body()))

    assert (await histories.read(ENVELOPE, body)).turns[-1] is turn


def test_a_tenant_that_has_left_keeps_no_share_of_the_room():
    now = 0
    recent = Recent(10, clock=lambda: now)
    for name in "abcdefghij":
        recent.add("gone", name, [name], 1)

    now += STALE_SECONDS + 1
    for name in "ABCDEFGHI":
        recent.add("here", name, [name], 1)

    assert "".join(recent) == "jABCDEFGHI"


async def test_a_result_of_many_short_passages_leaves_less_than_its_text(bench):
    bench.worker('[compression]\nlevel = "dedupe"')
    shared = "\n".join(words(number, 12) for number in range(6))
    text = "".join(f"{3 * n}:a\n{3 * n + 1}:b\n--\n" for n in range(3000)) + shared
    talk = Talk().use_tool(text, name="Read")
    await bench.send(talk)
    tracemalloc.start()

    await bench.send(talk.use_tool(shared, name="Read"))

    ours = [tracemalloc.Filter(True, name, all_frames=True) for name in ("*/compress/*", "<string>")]
    held = sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces(ours).traces)
    tracemalloc.stop()
    assert "[same as lines " in str(bench.anthropic.calls[-1].body)
    assert held < len(text)


async def test_a_long_result_that_later_ones_repeat_parts_of_is_indexed_once(bench, monkeypatch):
    bench.worker('[compression]\nlevel = "dedupe"')
    lines = [f"{number:4}\t{words(number, 8)}" for number in range(1, 400)]
    talk = Talk().use_tool("\n".join(lines))
    await bench.send(talk)
    indexed = []
    for name in ("spans", "line_keys"):
        index = getattr(source, name)
        monkeypatch.setattr(source, name, lambda given, index=index: indexed.append(len(str(given))) or index(given))

    for start in (10, 100, 200):
        await bench.send(talk.use_tool("\n".join(lines[start : start + 20])))

    assert str(bench.anthropic.calls[-1].body).count("[same as lines ") == 3
    assert sum(size > len("".join(lines)) for size in indexed) == 1


@pytest.mark.parametrize("form", [Talk.body, Talk.marked])
async def test_a_search_for_seen_lines_visits_only_the_last_sources(bench, monkeypatch, form):
    bench.worker('[compression]\nlevel = "dedupe"')
    talk = long_talk()
    await bench.send(form(talk))
    visited, is_searched = [], source_index._is_searched
    monkeypatch.setattr(source_index, "_is_searched", lambda given: visited.append(given) or is_searched(given))

    await bench.send(form(talk.use_tool(words(3, 800))))

    assert "[same as " in str(bench.anthropic.calls[-1].body["messages"][-1])
    assert len(visited) == 2  # The last result, and the new call.


async def test_large_results_are_parsed_and_compressed_off_the_event_loop_in_steps(bench, monkeypatch):
    threads, scan, compressed = set(), wire.scan, anchor._compressed
    monkeypatch.setattr(wire, "scan", lambda *given: threads.add(threading.current_thread()) or scan(*given))
    monkeypatch.setattr(anchor, "_compressed", lambda *a: threads.add(threading.current_thread()) or compressed(*a))
    monkeypatch.setattr(anchor, "STEP_TOKENS", 1)
    monkeypatch.setattr(offload, "LIGHT_BYTES", 1000)
    calls = [{"type": "tool_use", "id": f"c{n}", "name": "query", "input": {}} for n in range(3)]
    given = [{"type": "tool_result", "tool_use_id": f"c{n}", "content": table(n)} for n in range(3)]
    body = Talk().body()
    body["messages"] += [{"role": "assistant", "content": calls}, {"role": "user", "content": given}]

    await bench.send(body)

    sent = bench.anthropic.calls[0].body["messages"][-1]["content"]
    assert all(len(after["content"]) < len(before["content"]) for before, after in zip(given, sent, strict=True))
    assert threads and threading.main_thread() not in threads


async def test_one_tenants_computing_holds_up_no_other():
    may_end = threading.Event()
    greedy = [asyncio.create_task(offload.compute("greedy", 1 << 30, may_end.wait, 30)) for _ in range(50)]
    await asyncio.sleep(0)

    await offload.compute("modest", 1 << 30, may_end.set)

    assert all(await asyncio.gather(*greedy))
