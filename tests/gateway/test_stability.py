import pytest

from kedge.simulator import Model
from shared.redis import keys
from tests.gateway import habits
from tests.gateway.conftest import DEAR
from tests.gateway.talk import DIALECTS, Talk, words

FIRST_WRITES = 1.04  # Where nothing ever comes back, it takes a write or two to learn that.
MOST = {
    habits.plain: 0.24,
    habits.clock: FIRST_WRITES,
    habits.clock_that_starts: 0.82,
    habits.clock_that_stops: 0.46,
    habits.clock_that_skips_a_beat: 1,
    habits.clock_in_short_conversations: FIRST_WRITES,
    habits.counter_in_a_tool: FIRST_WRITES,
    habits.shuffled_tools: 0.24,
    habits.passing_note: 0.32,
    habits.reminder_in_a_chat: 0.28,
    habits.window: 0.38,
    habits.trimmed_results: 0.46,
    habits.summary_replaces_the_start: 0.33,
    habits.prompts_that_take_turns: 0.46,
    habits.one_offs: FIRST_WRITES,
    habits.one_offs_without_tools: 1,
    habits.document_in_the_system_prompt: FIRST_WRITES,
    habits.two_questions_on_each_document: 0.77,
    habits.one_search_and_an_answer: FIRST_WRITES,
    habits.forks: 0.68,
}
ROUTES = [*((dialect, "agent") for dialect in DIALECTS), ("chat", "gpt-5.6"), ("responses", "gpt-5.6")]
CASES = [(habit, *ROUTES[number % len(ROUTES)]) for number, habit in enumerate(MOST)]


def share(calls):
    """Of what the same prompts cost with no cache."""
    bills = [call.bill for call in calls]
    paid = sum(bill.fresh + 0.1 * bill.read + 1.25 * bill.write_5m + 2 * bill.write_1h for bill in bills)
    return paid / sum(bill.total for bill in bills)


async def play(bench, habit, dialect="messages", model="agent"):
    def new(**fields):
        talk = Talk(dialect, model, habits.SYSTEM, tag=f"case{len(provider.calls)}")
        vars(talk).update(fields)
        return talk

    bench.worker(f"[models.agent]\ntargets = [{DEAR}]")
    bench.openai.model = Model("explicit", lifetimes=(1800, 43200))
    provider = bench.anthropic if model == "agent" else bench.openai
    before = len(provider.calls)
    for body in habit(new):
        await bench.send(body, dialect)
        await bench.wait(5)
    return provider.calls[before:]


@pytest.mark.parametrize(("habit", "dialect", "model"), CASES)
async def test_only_what_comes_back_is_written(bench, habit, dialect, model):
    assert share(await play(bench, habit, dialect, model)) <= MOST[habit]


async def test_one_programs_one_offs_take_nothing_from_anothers_conversations(bench):
    await play(bench, habits.one_offs)

    calls = await play(bench, habits.plain)

    assert [call.bill.fresh for call in calls] == [0] * len(calls)


async def test_a_new_program_is_written_at_a_dear_write_price_after_anothers_one_offs(bench):
    price = "{ input = 1, cache_read = 0.1, cache_write = 2, output = 5 }"
    bench.worker(f'[models.dear]\ntargets = [{{ provider = "anthropic", model = "dear", price = {price} }}]')
    for number in range(5):
        await bench.send(Talk(model="dear", tag=f"case{number}"))

    assert {call.bill.fresh for call in bench.anthropic.calls} == {0}


async def test_one_offs_whose_first_line_is_never_the_same_stop_being_written(bench):
    for number in range(16):
        await bench.send(Talk(system=words(number, 1200)))

    assert bench.anthropic.calls[-1].bill.written == 0


async def test_one_offs_whose_tools_are_never_the_same_stop_being_written_but_a_conversation_is(bench):
    for number in range(16):
        talk = Talk(system=words(number, 1200))
        talk.tools = [f"tool_{number}"]
        await bench.send(talk)
    assert bench.anthropic.calls[-1].bill.written == 0

    calls = await play(bench, habits.plain)

    assert {call.bill.fresh for call in calls[1:]} == {0}


def opening(system, question):
    body = Talk().body(system=system, messages=[{"role": "user", "content": question}])
    return {name: value for name, value in body.items() if value}


@pytest.mark.parametrize(
    "other",
    [lambda text: Talk(system=text).use_tool(), lambda text: opening("", text)],
    ids=["with a past", "with no system prompt"],
)
async def test_one_offs_of_another_form_with_the_same_tools_leave_an_opening_call_written(bench, other):
    for number in range(16):
        await bench.send(other(words(number, 1200)))

    await bench.send(opening("Be brief.", words("task", 1200)))

    assert bench.anthropic.calls[-1].bill.fresh == 0


async def test_conversations_that_start_together_are_all_written(bench):
    talks = [Talk(system=habits.SYSTEM) for _ in range(8)]
    for _ in range(3):
        for talk in talks:
            await bench.send(talk)
            await bench.wait(1)
            talk.use_tool(words(talk.tag, 2000))

    assert {call.bill.fresh for call in bench.anthropic.calls} == {0}


async def test_a_change_that_comes_once_does_not_stop_the_writing(bench):
    talk = Talk()
    for number in range(6):
        talk.tools = ["query"] if number < 2 else ["query", "grep"]
        await bench.send(talk.use_tool())

    assert {call.bill.fresh for call in bench.anthropic.calls} == {0}


@pytest.mark.parametrize("goes_on", [False, True])
async def test_calls_further_apart_than_any_lifetime_stop_being_written(bench, goes_on):
    talk = Talk(system=habits.SYSTEM)
    for _ in range(7):
        await bench.send(talk.reply() if goes_on else Talk(system=habits.SYSTEM))
        await bench.wait(7200)

    assert [call.bill.written for call in bench.anthropic.calls[-2:]] == [0, 0]


@pytest.mark.parametrize(
    ("habit", "cause"), [(habits.clock, "system-changed"), (habits.counter_in_a_tool, "tools-changed")]
)
async def test_a_habit_that_is_no_longer_written_is_still_named_with_what_ending_it_saves(bench, habit, cause):
    await play(bench, habit)
    changing = await bench.records()
    await play(bench, habits.plain)
    steady = (await bench.records())[len(changing) :]

    saved = sum(record.cost_usd for record in changing) - sum(record.cost_usd for record in steady)
    assert {record.miss.cause for record in changing[1:]} == {cause}
    assert sum(record.miss.cost_usd for record in changing) == pytest.approx(saved, rel=0.05)


async def test_what_a_call_leaves_in_redis_does_not_grow_with_its_history(bench):
    async def left_by_five_calls(talk):
        await bench.store.client.flushall()
        for _ in range(5):
            await bench.send(talk.reply())
        await bench.store.ask("PING")
        trails = [await bench.store.client.hget(key, "trail") for key in await bench.store.client.keys("*:trail:*")]
        return sorted(map(len, trails))[:-1], await bench.store.client.dbsize()

    short, long = Talk().reply(), Talk()
    for number in range(500):
        long.reply(f"Point {number}.")

    short_sizes, short_keys = await left_by_five_calls(short)
    long_sizes, long_keys = await left_by_five_calls(long)

    assert sum(long_sizes) < 1.1 * sum(short_sizes)
    assert long_keys < 1.5 * short_keys


async def test_a_fork_from_far_back_in_a_long_conversation_reads_its_trunk(bench):
    talk = Talk()
    for number in range(50):
        talk.reply(f"Point {number}.")
    await bench.send(talk)
    await bench.send(talk.fork().reply("One way."))

    await bench.send(talk.reply("Another."))

    assert bench.anthropic.calls[-1].bill.read >= bench.anthropic.calls[0].bill.total
    assert (await bench.last()).miss is None


async def test_a_settled_conversation_leaves_no_prefixes_and_a_habit_that_then_begins_is_noticed(bench):
    talk = Talk()
    for _ in range(12):
        await bench.send(talk.use_tool())
    await bench.store.ask("PING")
    sighted = set(await bench.store.client.keys(keys.SIGHTED("default", "*")))
    await bench.send(talk.use_tool())
    assert set(await bench.store.client.keys(keys.SIGHTED("default", "*"))) == sighted != set()

    for number in range(5):
        talk.system = f"It is 09:0{number}.\n{talk.system}"
        await bench.send(talk.use_tool())

    assert bench.anthropic.calls[-1].bill.written == 0
