"""What the ledger stores where the chain breaks, and how workers agree after Redis has lost writes."""

from itertools import pairwise

import pytest

from tests.gateway.talk import Talk, extends, table
from tests.gateway.test_anchor import DEDUPE, FILE, results

pytestmark = pytest.mark.real_redis


async def snapshot(bench, pattern="*"):
    await bench.records()
    names = await bench.store.client.keys(pattern)
    pipeline = bench.store.client.pipeline()
    for name in names:
        pipeline.dump(name)
    return dict(zip(names, await pipeline.execute(), strict=True))


async def stored_bytes(bench):
    return sum(len(name) + len(value) for name, value in (await snapshot(bench, "*:t:*")).items())


def clock(talk, call):
    talk.use_tool(table(call)).system = f"It is {call} o'clock."


def slow_clock(talk, call):
    talk.use_tool(table(call)).system = f"It is {call // 3} o'clock."


def poll(talk, call):
    talk.use_tool(f"{FILE[:900]}\nStill running after {call} s.", "Read")


@pytest.mark.parametrize("step", [clock, slow_clock, poll])
async def test_late_calls_store_about_as_much_as_early_ones(bench, step):
    bench.worker(DEDUPE)
    talk, sizes = Talk(), []
    for call in range(61):
        step(talk, call)
        await bench.send(talk)
        if call in (10, 20, 50, 60):
            sizes.append(await stored_bytes(bench))

    assert sizes[3] - sizes[2] < 1.3 * (sizes[1] - sizes[0])
    assert results(bench.anthropic.calls[-1])[:-1] == results(bench.anthropic.calls[-2])


async def test_a_long_run_of_notes_outlives_a_new_date_but_not_the_loss_of_its_text(bench):
    bench.worker(DEDUPE)
    talk = Talk()
    for call in range(40):
        poll(talk, call)
        await bench.send(talk)
    talk.system += " Today is Tuesday."
    await bench.send(talk.reply())
    talk.steps[1] = (*talk.steps[1][:3], "[cleared]")
    await bench.send(talk.reply())

    before, dated, cleared = map(results, bench.anthropic.calls[-3:])
    assert dated == before
    assert before[-2].startswith(("[same as", "1-"))
    assert "previous" in before[-2] and "previous" not in cleared[-2]


async def test_a_replayed_result_stays_as_it_was_when_another_conversation_edits_the_same_one(bench):
    talk = Talk().use_tool()
    await bench.send(talk, headers={"x-kedge-compression": "off"})
    talk.system += " Tuesday."
    await bench.send(talk.use_tool())
    await bench.send(talk.body(system="Another.") | {"messages": talk.body()["messages"][:3]})

    await bench.send(talk.reply(), worker=bench.worker())

    _, dated, other, last = bench.anthropic.calls
    assert results(other)[0] != results(dated)[0]
    assert extends(last, dated)


async def test_a_new_date_replays_the_latest_edit_where_the_result_was_first_sent_unedited(bench):
    talk = Talk().use_tool()
    await bench.send(talk.body(system="Another."), headers={"x-kedge-compression": "off"})
    await bench.send(talk)
    talk.system += " Tuesday."

    for _ in range(2):
        await bench.send(talk.use_tool(), worker=bench.worker())

    unedited, *edited = (results(call)[0] for call in bench.anthropic.calls)
    assert len(set(edited)) == 1 and unedited not in edited


async def test_after_lost_writes_the_prefix_changes_once(bench):
    talk, workers = Talk(), [bench.worker(), bench.worker()]
    for worker in workers:
        await bench.send(talk.use_tool(), worker=worker)
    older = await snapshot(bench)
    await bench.send(talk.use_tool(), worker=workers[0])
    await bench.records()
    await bench.store.client.flushall()
    for name, value in older.items():
        await bench.store.client.restore(name, 0, value)

    for worker in workers * 3:
        await bench.send(talk.use_tool(), worker=worker)
        await bench.send(Talk(system=str(len(talk.steps))).use_tool(), worker=workers[0])

    calls = bench.anthropic.calls[3::2]
    assert all(extends(after, before) for before, after in pairwise(calls))
