import json
from itertools import pairwise

import pytest

from tests.gateway.talk import DIALECTS, MARKER, Talk, extends, words

MEND = "[cache]\nmend = true"
RULES = "\n".join(words(number, 30) for number in range(50))


def at(talk, minute):
    talk.system = f"You are an agent.\nThe time is 09:{minute:02}.\n{RULES}"
    return talk


def received(bench, dialect="messages"):
    return (bench.anthropic if dialect == "messages" else bench.openai).calls


def newest(call):
    return json.dumps((call.body.get("messages") or call.body["input"])[-1])


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_with_a_clock_each_request_extends_the_last_on_any_worker_and_ends_with_the_time(bench, dialect):
    workers = [bench.worker(MEND), bench.worker(MEND)]
    talk = Talk(dialect)
    for minute in range(6):
        await bench.send(at(talk, minute), worker=workers[minute % 2])
        talk.use_tool() if minute % 2 else talk.reply()

    for minute, (before, after) in enumerate(pairwise(received(bench, dialect)), 1):
        assert extends(after, before)
        assert after.bill.read == before.bill.total
        assert f"Was:\\nThe time is 09:00.\\nNow:\\nThe time is 09:{minute:02}." in newest(after)
    assert [record.miss for record in await bench.records()][1:] == [None] * 5


async def test_nothing_is_moved_unless_asked(bench):
    await bench.send(talk := at(Talk(), 0))
    await bench.send(at(talk.use_tool(), 1))

    assert b"09:00" not in received(bench)[-1].raw


async def test_a_change_is_said_once_and_so_is_its_undoing(bench):
    bench.worker(MEND)
    talk = Talk()
    for minute in (0, 1, 1, 0, 0):
        await bench.send(at(talk.use_tool(), minute))

    calls = received(bench)
    assert ["system-update" in newest(call) for call in calls] == [False, True, False, True, False]
    assert "no longer apply" in newest(calls[3])
    assert extends(calls[-1], calls[1])


async def test_lines_that_come_and_go_are_named(bench):
    bench.worker(MEND)
    await bench.send(talk := Talk(system=f"Never delete files.\n{RULES}"))
    talk.system = f"{RULES}\nAsk first \ud83d."

    await bench.send(talk.use_tool())

    assert "Removed:\\nNever delete files.\\nAdded:\\nAsk first" in newest(received(bench)[-1])


async def test_a_large_change_is_a_new_prompt_which_is_mended_in_turn(bench):
    bench.worker(MEND)
    talk = Talk()
    for minute in range(4):
        at(talk.use_tool(), minute)
        talk.system = talk.system if minute < 2 else talk.system.upper()
        await bench.send(talk)

    *_, new, last = received(bench)
    assert b"09:02" in new.raw
    assert b"system-update" not in new.raw
    assert extends(last, new)
    assert "09:03" in newest(last)


async def test_a_retry_shows_its_own_time_and_the_next_call_extends_it(bench):
    bench.worker(MEND)
    await bench.send(talk := at(Talk(), 0))
    await bench.send(at(talk.use_tool(), 1))
    await bench.send(at(talk, 2))
    await bench.send(at(talk.use_tool(), 3))

    *_, retry, last = received(bench)
    assert "09:02" in newest(retry)
    assert b"09:01" not in retry.raw
    assert extends(last, retry)


async def test_two_people_who_say_the_same_never_get_each_others_prompt(bench):
    bench.worker(MEND)
    talks = {name: Talk(system=f"The customer is {name}.\n{RULES}", tag="same") for name in ("Ada", "Bo")}
    for _ in range(3):
        for name, talk in talks.items():
            await bench.send(talk)
            assert [other for other in talks if f"is {other}.".encode() in received(bench)[-1].raw] == [name]
            talk.reply()


async def test_the_clients_markers_and_attribution_line_stay_as_they_are_now(bench):
    bench.worker(MEND)
    talk = Talk()
    for minute in range(2):
        body = at(talk.use_tool(), minute).marked()
        body["system"].insert(0, {"type": "text", "text": f"x-anthropic-billing-header: cch={minute};"})
        await bench.send(body)

    line, prompt = received(bench)[-1].body["system"]
    assert line["text"].endswith("cch=1;")
    assert "09:00" in prompt["text"]
    assert prompt["cache_control"] == MARKER


async def test_a_reply_that_the_client_has_begun_stays_last(bench):
    bench.worker(MEND)
    await bench.send(talk := at(Talk(), 0))
    talk.use_tool().steps.append(("answer", "The answer is"))

    await bench.send(at(talk, 1))

    assert "09:01" in json.dumps(received(bench)[-1].body["system"])
    assert "The answer is" in newest(received(bench)[-1])


async def test_counting_tokens_stores_nothing(bench):
    bench.worker(MEND)

    await bench.send(at(Talk(), 0), action="count_tokens")

    assert [
        key for kind in ("mend", "system", "tool-order") for key in await bench.store.client.keys(f"*:{kind}:*")
    ] == []


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_tools_go_out_in_the_order_first_sent_by_any_worker(bench, dialect):
    talk = Talk(dialect)
    for tools in (["b", "c", "a"], ["a", "b", "c"], ["c", "a", "b"]):
        talk.tools = tools
        await bench.send(talk.use_tool(), worker=bench.worker())

    first, *_, last = received(bench, dialect)
    assert [tool.get("function", tool)["name"] for tool in last.body["tools"]] == ["b", "c", "a"]
    assert extends(last, first)


async def test_tools_that_an_item_declares_keep_their_order_too(bench):
    talk = Talk("responses")
    for _ in range(2):
        body = talk.use_tool().body()
        item = {"type": "additional_tools", "role": "developer", "tools": body["tools"]}
        await bench.send(talk.body(tools=None, input=[item, *body["input"]]), "responses")
        talk.tools.reverse()

    assert extends(*reversed(bench.openai.calls))


async def test_a_marker_on_the_last_tool_stays_on_the_last(bench):
    talk = Talk()
    for _ in range(2):
        body = talk.use_tool().body()
        body["tools"][-1]["cache_control"] = MARKER
        await bench.send(body)
        talk.tools.reverse()

    assert received(bench)[1].body["tools"] == received(bench)[0].body["tools"]
