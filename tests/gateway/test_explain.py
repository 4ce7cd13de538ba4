import pytest

from kedge.simulator import Model, Reply
from tests.gateway.conftest import CHEAP, DEAR
from tests.gateway.talk import MARKER, Talk, words

READ, INPUT, WRITE = 0.3e-6, 3e-6, 3.75e-6


async def warm_talk(bench, talk=None, dress=Talk.body):
    talk = talk or Talk()
    for _ in range(3):
        await bench.send(dress(talk.use_tool(words(len(talk.steps), 300))), talk.dialect)
    return talk.reply()


async def expire(bench, talk):
    await bench.wait(720)


async def add_a_tool(bench, talk):
    talk.tools = ["query", "grep"]


async def change_the_date(bench, talk):
    talk.system += " It is Tuesday."


async def edit_a_result(bench, talk):
    talk.steps[1] = (*talk.steps[1][:3], "[cleared]")


async def lose_the_cache(bench, talk):
    bench.anthropic.model = Model()


async def do_nothing(bench, talk):
    """The request's own fields provoke the miss."""


@pytest.mark.parametrize(
    ("provoke", "fields", "cause", "detail"),
    [
        (expire, {}, "expired", "after 12 min, with a lifetime of 5 min"),
        (add_a_tool, {}, "tools-changed", "Read removed, grep added"),
        (change_the_date, {}, "system-changed", "block 0"),
        (edit_a_result, {}, "history-edited", "message 2"),
        (do_nothing, {"thinking": {"type": "adaptive"}}, "setting-changed", "thinking"),
        (do_nothing, {"model": "claude-sonnet-4-5"}, "setting-changed", "model"),
        (lose_the_cache, {}, "provider-missed", "unchanged for 0 s"),
    ],
)
async def test_a_miss_is_named_and_priced(bench, provoke, fields, cause, detail):
    talk = await warm_talk(bench)
    await provoke(bench, talk)

    await bench.send(talk.body(**fields))

    before, after = (call.bill for call in bench.anthropic.calls[-2:])
    *earlier, record = await bench.records()
    lost = min(before.total, after.total) - after.read
    assert (record.miss.cause, record.miss.detail, record.miss.tokens) == (cause, detail, lost)
    assert record.miss.cost_usd == pytest.approx(lost * ((6e-6 if after.write_1h else WRITE) - READ))
    assert record.conversation == earlier[0].conversation


async def test_a_reroute_is_named_and_priced_at_its_new_target(bench):
    bench.worker(f"[models.agent]\ntargets = [{DEAR}, {CHEAP}]")
    talk = await warm_talk(bench, Talk(model="agent"))
    bench.anthropic.script.append(Reply(status=529))

    await bench.send(talk)

    miss = (await bench.last()).miss
    assert (miss.cause, miss.detail) == ("rerouted", "to cheap/small")
    assert miss.cost_usd == pytest.approx(miss.tokens * 0.45e-6) and miss.tokens > 2000


async def test_only_the_first_call_of_a_sound_conversation_misses(bench):
    await warm_talk(bench)
    await bench.send(Talk(system="Be brief."))

    misses = [record.miss and (record.miss.cause, record.miss.cost_usd) for record in await bench.records()]
    assert misses == [("first-call", 0), None, None, ("below-minimum", 0)]


async def test_twin_conversations_under_two_system_prompts_are_not_taken_for_edits(bench):
    one = Talk()
    other = one.fork()
    other.system += " Be terse."
    for _ in range(3):
        for talk in (one, other):
            await bench.send(talk)
            talk.use_tool("ok")

    assert [record.miss for record in await bench.records()][2:] == [None] * 4


async def test_an_automatic_cache_is_explained_too(bench):
    talk = await warm_talk(bench, Talk("chat"))
    talk.system += " It is Tuesday."

    await bench.send(talk)

    assert (await bench.last()).miss.cause == "system-changed"


async def test_an_unknown_price_is_unknown_and_not_zero(bench):
    await bench.send(Talk(model="claude-next"))

    record = await bench.last()
    assert (record.cost_usd, record.baseline_usd, record.tokens.prompt) == (
        None,
        None,
        bench.anthropic.calls[0].bill.total,
    )


@pytest.mark.parametrize(("dialect", "dress"), [("messages", Talk.marked), ("chat", Talk.body)])
async def test_kedge_takes_no_credit_for_a_clients_markers_or_an_automatic_cache(bench, dialect, dress):
    await warm_talk(bench, Talk(dialect), dress)

    assert all(record.baseline_usd == pytest.approx(record.cost_usd) for record in await bench.records())


async def test_savings_against_no_markers_start_negative(bench):
    await warm_talk(bench)

    records = await bench.records()
    assert all(r.baseline_usd == pytest.approx(r.tokens.prompt * INPUT + r.tokens.output * 15e-6) for r in records)
    assert [record.baseline_usd > record.cost_usd for record in records] == [False, True, True]


async def test_the_baseline_is_close_to_what_the_direct_calls_are_billed(bench):
    direct, talk, billed = Model(), Talk(), 0
    for seconds in [0, 10, 600, 10, 600, 600, 10, 600]:
        await bench.wait(seconds)
        body = talk.use_tool().body(cache_control=MARKER)
        await bench.send(body)
        bill = direct.serve("messages", body, bench.now)
        billed += (
            bill.fresh * INPUT
            + bill.read * READ
            + bill.written * WRITE
            + bench.anthropic.calls[-1].output_tokens * 15e-6
        )

    assert sum(record.baseline_usd for record in await bench.records()) == pytest.approx(billed, rel=0.1)


async def test_restored_tools_earn_credit_only_on_the_call_that_dropped_them(bench):
    talk = await warm_talk(bench, Talk("chat"))
    talk.tools = []
    for _ in range(2):
        await bench.send(talk.reply())

    assert [record.baseline_usd > 1.1 * record.cost_usd for record in (await bench.records())[-2:]] == [True, False]
