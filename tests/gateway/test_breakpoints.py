import asyncio

import pytest

from kedge.simulator import Model, Reply, ToolCall
from shared.dialects import MESSAGES
from tests.gateway.talk import CLAUDE, DIALECTS, MARKER, Talk, extends, lifetimes, markers, words
from workers.pipeline.cache.breakpoints import MarkerSpec, place
from workers.pipeline.history.chain import History
from workers.pipeline.history.request import Request


def text(words):
    return {"type": "text", "text": words}


async def test_each_call_of_a_tool_loop_reads_all_that_the_last_one_sent(bench):
    talk = Talk()
    for _ in range(5):
        await bench.send(talk.use_tool())

    bills = [call.bill for call in bench.anthropic.calls]
    assert [bill.read for bill in bills[1:]] == [bill.total for bill in bills[:-1]]
    assert set(lifetimes(bench.anthropic.calls[-1].body)) == {"5m"}


async def test_a_write_beyond_the_lookback_is_still_found(bench):
    await bench.send(talk := Talk().use_tool())

    await bench.send(talk.reply([text(f"Note {n}.") for n in range(40)]))

    assert bench.anthropic.calls[1].bill.read == bench.anthropic.calls[0].bill.total


async def test_a_block_that_cannot_carry_a_marker_passes_its_slot_on(bench):
    await bench.send(Talk().reply([text("Really."), text(" ")]))

    assert [len(markers(block)) for block in bench.anthropic.calls[0].body["messages"][-1]["content"]] == [1, 0]


async def test_only_the_slots_that_the_client_left_are_used(bench):
    body = Talk().use_tool().body(cache_control=MARKER)
    body["system"] = [text(body["system"]) | {"cache_control": MARKER}, text("Be brief.") | {"cache_control": MARKER}]
    body["tools"][0]["cache_control"] = MARKER

    await bench.send(body)

    assert markers(bench.anthropic.calls[0].body["messages"]) == []


async def test_a_prompt_below_the_minimum_gets_no_marker(bench):
    await bench.send(Talk(system="Be brief.").reply())

    assert markers(bench.anthropic.calls[0].body) == []


async def test_markers_never_reach_a_provider_that_does_not_take_them(bench):
    body = Talk("chat").use_tool().body()
    body["messages"][0]["cache_control"] = body["messages"][2]["tool_calls"][0]["cache_control"] = MARKER
    body["tools"][0]["function"]["parameters"]["properties"] = {"cache_control": {"type": "string"}}

    await bench.send(body, "chat")

    assert bench.openai.calls[0].raw.count(b"cache_control") == 1


def one_off(question="Why?", document="Notes.", system=words("system", 1500)):  # noqa: B008
    return {
        "model": CLAUDE,
        "max_tokens": 50,
        "system": system,
        "messages": [{"role": "user", "content": [text(document), text(question)]}],
    }


async def test_a_one_off_writes_only_its_system_prompt(bench):
    await bench.send(one_off(document=words(1, 2000)))

    assert bench.anthropic.calls[0].bill.fresh > bench.anthropic.calls[0].bill.written > 1000


async def test_one_offs_that_share_a_document_come_to_share_its_cache(bench):
    for question in ("Who?", "When?", "Why?"):
        await bench.send(one_off(question, words(1, 2000)))

    assert bench.anthropic.calls[-1].bill.total - bench.anthropic.calls[-1].bill.read < 30


async def test_a_tenant_that_continues_its_no_tools_calls_gets_them_written_whole(bench):
    for _ in range(5):
        talk = Talk()
        talk.tools = []
        await bench.send(talk)
        await bench.wait(40)
        await bench.send(talk.reply())

    assert [call.bill.fresh > 0 for call in bench.anthropic.calls[::8]] == [True, False]


async def test_parallel_calls_write_their_shared_prefix_once(bench):
    workers, system = [bench.worker(), bench.worker()], words("shared", 3000)
    bench.anthropic.script.append(Reply("Slow.", delay=0.15))

    await asyncio.gather(*(bench.send(Talk(system=system), worker=workers[n % 2]) for n in range(6)))

    assert [call.bill.read > 3000 for call in bench.anthropic.calls] == [False] + [True] * 5


async def test_parallel_forks_of_a_cold_history_write_it_once(bench):
    trunk = Talk().use_tool(words("big", 3000))
    bench.anthropic.script.append(Reply("Slow.", delay=0.15))

    await asyncio.gather(*(bench.send(trunk.fork().reply(f"Try {n}.")) for n in range(3)))

    assert [call.bill.written < 30 for call in bench.anthropic.calls] == [False, True, True]


async def test_calls_wait_for_a_slow_first_one_only_so_long(bench):
    bench.worker("[cache]\nfan_out_wait_seconds = 0.05")
    system = words("shared", 3000)
    bench.anthropic.script.append(Reply("Stuck.", delay=60))

    done, stuck = await asyncio.wait(
        [asyncio.create_task(bench.send(Talk(system=system))) for _ in range(2)], return_when="FIRST_COMPLETED"
    )
    stuck.pop().cancel()

    assert done.pop().result().json["content"][0]["text"] == "Done."


@pytest.mark.parametrize("dialect", ["chat", "responses"])
async def test_openai_explicit_caching_finds_a_far_write_and_meters_its_writes(bench, dialect):
    bench.openai.model = Model("explicit", lifetimes=(1800, 43200))
    await bench.send(talk := Talk(dialect, "gpt-5.6").use_tool())
    for n in range(15):
        talk.reply(f"Point {n}.")

    await bench.send(talk)

    first, second = (call.bill for call in bench.openai.calls)
    assert second.read == first.total
    assert (await bench.last()).tokens.cache_write == second.written > 0


@pytest.mark.parametrize("dialect", ["chat", "responses"])
async def test_a_developer_message_at_the_end_is_written_and_read_on_openai_too(bench, dialect):
    bench.openai.model = Model("explicit")
    body = Talk(dialect, "gpt-5.6").body()
    turns = body["messages" if dialect == "chat" else "input"]
    turns.append({"role": "developer", "content": words("notes", 500)})
    await bench.send(body, dialect)
    turns += [{"role": "assistant", "content": "Done."}, {"role": "user", "content": "Go on."}]

    await bench.send(body, dialect)

    first, second = (call.bill for call in bench.openai.calls)
    assert second.read == first.total


async def test_an_openai_one_off_does_not_pay_to_write_its_question(bench):
    bench.openai.model = Model("explicit")
    talk = Talk("chat", "gpt-5.6")
    talk.tools, talk.steps = [], [("user", words("question", 2000))]

    await bench.send(talk)

    assert bench.openai.calls[0].bill.fresh > bench.openai.calls[0].bill.written > 1000


async def finished_loop(bench, dialect="messages"):
    talk = Talk(dialect)
    for _ in range(2):
        await bench.send(talk.use_tool())
    talk.tools = []
    return talk.reply("Sum up."), bench.anthropic if dialect == "messages" else bench.openai


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_final_call_without_tools_gets_them_back_switched_off(bench, dialect):
    talk, provider = await finished_loop(bench, dialect)

    await bench.send(talk)

    final = provider.calls[-1]
    assert final.body["tool_choice"] in ("none", {"type": "none"})
    assert extends(final, provider.calls[-2])
    assert (final.bill.read > 1000, final.bill.written, (await bench.last()).shape) == (True, 0, "no-tools")


async def test_a_second_call_without_tools_writes_its_messages(bench):
    talk, provider = await finished_loop(bench)
    for _ in range(3):
        await bench.send(talk.reply())

    assert provider.calls[-1].bill.read == provider.calls[-2].bill.total


async def test_codex_tools_are_restored_as_the_item_that_declared_them(bench):
    talk = Talk("responses").use_tool()
    item = {"type": "additional_tools", "role": "developer", "tools": talk.body()["tools"]}
    await bench.send(talk.body(tools=None, input=[item, *talk.body()["input"]]), "responses")

    await bench.send(talk.reply().body(tools=None), "responses")

    assert bench.openai.calls[-1].body["input"][0] == item
    assert [record.shape for record in await bench.records()] == ["with-tools", "no-tools"]


@pytest.mark.parametrize("why_not", ["header", "expired", "other key"])
async def test_tools_stay_off_a_final_call_that_would_gain_nothing(bench, why_not):
    talk, provider = await finished_loop(bench)
    await bench.wait(400 if why_not == "expired" else 1)
    headers = {"header": {"x-kedge-restore-tools": "off"}, "other key": {"x-api-key": "other"}}.get(why_not)

    await bench.send(talk, headers=headers)

    assert "tools" not in provider.calls[-1].body


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_client_that_sent_no_tools_sees_no_tool_call(bench, dialect, stream):
    talk, provider = await finished_loop(bench, dialect)
    call = ToolCall("query", {})
    provider.script += [Reply("Mixed.", [call]), Reply(calls=[call]), Reply("Second try.")]

    mixed = await bench.send(talk.body(stream=stream), dialect)
    retried = await bench.send(talk.body(stream=stream), dialect)

    assert ["tools" in call.body for call in provider.calls[2:]] == [True, True, False]
    assert b"Second try." in retried.body and b"Mixed." in mixed.body
    assert [record.baseline_usd > 0 for record in (await bench.records())[2:]] == [True, True, False]
    for answer in (retried, mixed):
        assert not any(sign in answer.body for sign in (b"tool_use", b'"tool_calls"', b"function_call"))


async def test_openai_keeps_its_implicit_write_where_no_marker_can_take_its_place(bench):
    await bench.send({"model": "gpt-5.6", "instructions": words("system", 2000), "input": "Why?"}, "responses")

    assert "prompt_cache_options" not in bench.openai.calls[0].body


def placed(*content, role="user"):
    body = Talk().use_tool().body()
    history = History(
        Request.of(MESSAGES, body | {"messages": [*body["messages"], {"role": role, "content": [*content]}]})
    )
    return place(history, MarkerSpec("cache_control", 0, False, len(history.blocks))).request


def test_a_marker_deep_in_a_document_takes_a_slot():
    source = {"type": "content", "content": [text("Deep.") | {"cache_control": MARKER}]}

    assert placed({"type": "document", "source": source}, text("Well?")).encode().count(b"cache_control") == 4


@pytest.mark.parametrize("turn", [placed({"type": "mcp_tool_listing"}, role="assistant"), placed(role="tool")])
def test_a_turn_with_no_place_for_a_marker_gets_none(turn):
    assert b"cache_control" not in turn.turns[-1].raw
