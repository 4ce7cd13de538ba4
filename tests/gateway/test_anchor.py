import asyncio
import json
import random
from types import SimpleNamespace

import pytest

from kedge.simulator import Reply, ToolCall
from shared.dialects import MESSAGES
from shared.queue.protocol import Envelope
from shared.redis import keys
from tests.gateway.conftest import CHEAP, DEAR
from tests.gateway.talk import DIALECTS, MARKER, Talk, extends, table, words
from workers.pipeline.edits.anchor import UNEDITED, Known, Policy, anchor
from workers.pipeline.history.chain import History
from workers.pipeline.history.request import Request
from workers.pipeline.planning.thinking import BETA
from workers.serving.histories import Histories
from workers.state import ledger

DEDUPE = '[compression]\nlevel = "dedupe"'
FILE = "\n".join(f"{n}\t{words(n, 9)}" for n in range(1, 50))


def results(call):
    """The tool results of a Messages request, as texts."""
    blocks = [block for turn in call.body["messages"] if isinstance(turn["content"], list) for block in turn["content"]]
    return [block["content"] for block in blocks if block["type"] == "tool_result"]


def given(talk):
    return [step[3] for step in talk.steps if step[0] == "tool"]


def digests_in(script_run):
    """How many results one run of a script is about."""
    _, names, *arguments = script_run
    return len(arguments[6]) // 64 if keys.LEDGER_EPOCH in names else 0


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_new_result_is_compressed_and_stays_so_after_compression_is_turned_off(bench, dialect):
    talk, provider = Talk(dialect).use_tool(), bench.anthropic if dialect == "messages" else bench.openai
    await bench.send(talk)
    bench.worker('[compression]\nlevel = "off"')

    await bench.send(talk.use_tool())

    first, second = provider.calls
    assert json.dumps(given(talk)[0]).encode() not in first.raw
    assert json.dumps(given(talk)[1]).encode() in second.raw
    assert extends(second, first)


async def test_a_result_sent_unedited_is_never_compressed_later(bench):
    talk = Talk().use_tool()
    await bench.send(talk, headers={"x-kedge-compression": "off"})

    await bench.send(talk)

    assert results(bench.anthropic.calls[-1]) == given(talk)


async def test_results_that_were_answered_elsewhere_go_out_as_they_came(bench):
    talk = Talk().use_tool().use_tool()

    await bench.send(talk)

    assert [
        sent == original for sent, original in zip(results(bench.anthropic.calls[0]), given(talk), strict=True)
    ] == [True, False]


async def test_a_tool_can_be_left_out_of_compression(bench):
    bench.worker('[compression]\nskip_tools = ["query"]')
    talk = Talk().use_tool()

    await bench.send(talk)

    assert results(bench.anthropic.calls[0]) == given(talk)


async def test_racing_workers_with_different_settings_send_the_same_history(bench):
    workers = [
        bench.worker(f'[cache]\nfan_out_wait_seconds = 0\n[compression]\nlevel = "{level}"')
        for level in ("off", "safe")
    ]
    talk = Talk().use_tool()

    await asyncio.gather(*(bench.send(talk, worker=worker) for worker in workers * 2))

    assert len({call.raw for call in bench.anthropic.calls}) == 1


async def test_edits_survive_a_new_date_in_the_system_prompt(bench):
    bench.worker(DEDUPE)
    talk = Talk()
    for content, tool in [(None, "query"), (FILE, "Read"), (FILE, "Read")]:
        await bench.send(talk.use_tool(content, tool))
    talk.system += " Today is Tuesday."

    await bench.send(talk.reply())

    before, after = map(results, bench.anthropic.calls[-2:])
    assert after == before
    assert len(after[2]) < len(FILE) / 5


async def test_a_long_history_goes_to_the_ledger_in_slices_and_keeps_every_edit(bench, monkeypatch):
    monkeypatch.setattr(ledger, "VISIT_RESULTS", 2)
    talk = Talk()
    for number in range(7):
        await bench.send(talk.use_tool(table(number)))
    sizes = []
    run = bench.store.run
    monkeypatch.setattr(bench.store, "run", lambda *given: sizes.append(digests_in(given)) or run(*given))
    talk.system += " Today is Tuesday."

    await bench.send(talk.reply(), worker=bench.worker())
    await bench.send(elsewhere := Talk(tag="elsewhere").use_tool().use_tool().use_tool().use_tool().use_tool())
    await bench.send(elsewhere, worker=bench.worker())

    before, after, first, again = map(results, bench.anthropic.calls[-4:])
    assert after == before and not set(after) & set(given(talk))
    assert again == first
    assert max(sizes) == 2


async def test_a_read_that_a_write_overtakes_sees_no_entry_without_those_before_it(bench, monkeypatch):
    monkeypatch.setattr(ledger, "VISIT_RESULTS", 2)
    talk = Talk().use_tool().use_tool().use_tool().use_tool()
    history = History(Request.of(MESSAGES, talk.body()))
    writes = [talk]

    async def run_and_be_overtaken(*given):
        answer = await bench.store.run(*given)
        if writes:
            await bench.send(writes.pop())
        return answer

    reader = ledger.Ledger(SimpleNamespace(run=run_and_be_overtaken), 1000)
    reading = await reader.read("default", history, hopeful=False)

    assert list(reading.known.entries) == history.results[:2]


async def test_a_note_is_not_replayed_once_the_text_that_it_points_at_is_gone(bench):
    bench.worker(DEDUPE)
    talk = Talk()
    for _ in range(2):
        await bench.send(talk.use_tool(FILE, "Read"))
    talk.steps[1] = (*talk.steps[1][:3], "[cleared]")

    await bench.send(talk.reply())

    assert results(bench.anthropic.calls[-1]) == ["[cleared]", FILE]


async def test_no_note_points_at_text_that_the_provider_may_clear(bench):
    bench.worker(DEDUPE)
    talk = Talk()
    for _ in range(2):
        await bench.send(
            talk.use_tool(FILE, "Read").body(context_management={"edits": [{"type": "clear_tool_uses_20250919"}]})
        )

    assert results(bench.anthropic.calls[-1]) == [FILE, FILE]


async def test_part_of_a_history_is_not_compressed(bench):
    output = {"type": "function_call_output", "call_id": "a", "output": table(1)}

    await bench.send({"model": "gpt-5.5", "previous_response_id": "resp_1", "input": [output]}, "responses")

    assert bench.openai.calls[0].body["input"] == [output]


async def test_counting_tokens_applies_the_edits_and_writes_nothing(bench):
    talk = Talk().use_tool()
    await bench.send(talk)
    await bench.records()
    stored = {key: await bench.store.client.dump(key) for key in await bench.store.client.keys("*:t:*")}

    counted = await bench.send(talk.use_tool(), action="count_tokens")

    assert len(await bench.records()) == 1
    assert {key: await bench.store.client.dump(key) for key in await bench.store.client.keys("*:t:*")} == stored
    await bench.send(talk)
    assert counted.json["input_tokens"] == bench.anthropic.calls[-1].bill.total


async def test_a_worker_does_not_replay_edits_that_redis_has_lost(bench):
    talk, remembering = Talk().use_tool(), bench.worker()
    await bench.send(talk)
    await bench.records()
    await bench.store.client.flushall()
    await bench.send(talk.reply(), worker=bench.worker())

    await bench.send(talk.reply(), worker=remembering)

    assert extends(*bench.anthropic.calls[:0:-1])


@pytest.mark.real_redis
async def test_nothing_is_sent_when_the_ledger_cannot_be_written(bench):
    await bench.send(talk := Talk().use_tool())
    await bench.store.client.config_set("maxmemory", 1)
    try:
        answer = await bench.post(talk.use_tool())
    finally:
        await bench.store.client.config_set("maxmemory", 0)

    assert (answer.status, answer.headers["retry-after"], len(bench.anthropic.calls)) == (503, "1", 1)


@pytest.mark.parametrize("seed", range(10))
async def test_a_worker_that_saw_the_earlier_calls_edits_as_one_that_did_not(seed):
    """The client moves its markers, goes back to give a call another result, and uses its call ids again."""
    draw, talk, histories = random.Random(seed), Talk(tag="case"), Histories(memory_mb=1)
    lines, policy, entries, notes = FILE.split("\n"), Policy("dedupe"), {}, 0
    for _ in range(25):
        call = ("tool", f"call_{draw.randrange(2)}", draw.choice(talk.tools))
        if len(talk.steps) > 4 and draw.random() < 0.3:
            back = draw.randint(1, 3)
            call = talk.steps[-back][:3]
            del talk.steps[-back:]
        start = draw.randrange(40)
        text = "\n".join(lines[start : start + draw.randint(3, 20)])
        talk.steps.append((*call, text))
        body = talk.body()
        for turn in body["messages"][2::2][-2:]:
            turn["content"][-1]["cache_control"] = MARKER
        history = await histories.read(Envelope("id", "default", "messages"), json.dumps(body).encode())
        known = Known({index: entry for index, entry in entries.items() if index < history.answered})

        anchored = anchor(history, known, policy)

        assert anchored.entries == anchor(History(Request.of(MESSAGES, body)), known, policy).entries
        entries = anchored.entries
        notes += b"[same as " in entries[history.results[-1]]
    assert notes > 5


def test_a_result_on_which_the_compressor_fails_is_counted_and_recorded_as_unedited():
    request = Request.of(MESSAGES, Talk().use_tool().body())

    anchored = anchor(History(request), Known(), Policy("safe"), lambda *_: 1 / 0)

    assert (anchored.failures, list(anchored.new.values())) == (1, [UNEDITED])
    assert anchored.request.encode() == request.encode()


async def think(bench, talk):
    """Let the model think and call a tool, and put both in the history."""
    bench.anthropic.script.append(Reply(thinking="Hm.", calls=[ToolCall("query", {})]))
    thought = (await bench.send(talk.body(thinking={"type": "adaptive"}))).json["content"][0]
    talk.steps.append(("think", thought["thinking"], thought["signature"]))
    return talk.use_tool()


async def test_thinking_bound_to_edits_that_were_lost_is_dropped_once_for_the_conversation(bench):
    talk = await think(bench, Talk().use_tool())
    await bench.records()
    await bench.store.client.flushall()

    for _ in range(2):
        await bench.send(talk.reply().body(thinking={"type": "adaptive"}))

    assert len(bench.anthropic.rejections) == 1
    assert BETA in bench.anthropic.calls[-1].headers["anthropic-beta"]


async def test_a_binding_that_the_client_broke_is_the_clients_error(bench):
    talk = await think(bench, Talk())
    await bench.send(talk.body(thinking={"type": "adaptive"}))
    talk.tools.append("extra")

    answer = await bench.post(talk.reply().body(thinking={"type": "adaptive"}))

    assert (answer.status, len(bench.anthropic.rejections)) == (400, 1)


async def test_a_client_of_another_dialect_may_change_its_tools_under_bound_thinking(bench):
    bench.worker(f"[models.agent]\ntargets = [{DEAR}]")
    bench.anthropic.model.binds_thinking = True
    bench.anthropic.respond = lambda _: Reply("Done.", thinking="Hm.")
    body = Talk("responses", "agent").body(reasoning={"effort": "high"})
    for added_tools in ([], [], [{"type": "function", "name": "extra"}]):
        body["tools"] += added_tools
        answer = await bench.send(body, "responses")
        body["input"] += [*answer.json["output"], {"role": "user", "content": "Go on."}]

    assert len(bench.anthropic.rejections) == 1
    assert bench.anthropic.calls[-1].body["thinking"]["block_binding"] == {"prefix_mismatch_behavior": "drop_block"}


async def test_thinking_is_dropped_when_the_history_broke_while_another_target_served_it(bench):
    bench.worker(f"[models.agent]\ntargets = [{DEAR}]\n[models.other]\ntargets = [{CHEAP}]")
    talk = await think(bench, Talk(model="agent"))
    talk.system += " It is Tuesday."
    await bench.send(talk.body(model="other"))

    await bench.send(talk.reply())

    assert bench.anthropic.calls[-1].body["thinking"]["block_binding"] == {"prefix_mismatch_behavior": "drop_block"}
