"""Following a row of advice saves what it said, on simulated providers."""

import contextlib
import os
import random
import time

import msgspec
import pytest

from shared.redis import keys
from shared.usage.record import Miss
from tests.gateway.conftest import Bench
from tests.gateway.talk import Talk
from tests.usage.conftest import record

CALLS = 8
PAUSES = [(20, 20, 400), (20, 20, 20, 20, 20, 420), (20, 4000, 5000), (20, 20, 600, 1500, 4500)]  # Seconds.
SAME_PRICE = ("claude-sonnet-4-6", "claude-sonnet-4-5")


def clock(talk, step):
    return talk.body(system=f"It is 09:{step:02}.\n{talk.system}")


def changing_tools(talk, step):
    talk.tools = ["query", "Read", f"extra_{step // 2}"]
    return talk.body()


def switching(talk, step):
    return talk.body(model=SAME_PRICE[step >= CALLS // 2])


def changing_choice(talk, step):
    return talk.body(tool_choice={"type": "auto" if step < CALLS - 2 else "any"})


def editing(talk, step):
    talk.steps[0] = ("user", f"Look into case {talk.tag}, part {step // 3}.")
    return talk.body()


def steady(talk, _step):
    return talk.body()


async def play(redis_url, habit, config="", pauses=(5,), talks=1, dialect="messages"):
    """The records of some conversations, on a new gateway with new providers."""
    draw = random.Random(1)
    async with contextlib.AsyncExitStack() as stack:
        bench = Bench(stack, redis_url)
        await bench.store.client.flushall()
        await bench.start()
        bench.worker(config)
        for number in range(talks):
            talk = Talk(dialect, tag=f"talk{number}")
            for step in range(CALLS):
                await bench.send(habit(talk.use_tool().reply(), step), dialect)
                await bench.wait(draw.choice(pauses))
            await bench.wait(20_000)
        records = await bench.records()
        await bench.store.client.delete(keys.USAGE)
    return [msgspec.structs.replace(each, at=time.time()) for each in records]


def spent(records):
    return sum(each.cost_usd for each in records)


async def top_row(site, records):
    await site.count(*records)
    return (await site.json("advice"))["rows"][0]


@pytest.mark.parametrize(
    ("kind", "habit", "dialect"),
    [
        ("system-changed", clock, "messages"),
        ("tools-changed", changing_tools, "messages"),
        ("tools-changed", changing_tools, "chat"),
        ("model-switched", switching, "messages"),
        ("setting-changed", changing_choice, "messages"),
        ("history-edited", editing, "messages"),
    ],
)
async def test_ending_a_habit_saves_what_was_said(local, redis_url, kind, habit, dialect):
    after = await play(redis_url, steady, dialect=dialect)
    before = await play(redis_url, habit, dialect=dialect)
    row = await top_row(local, before)

    assert row["kind"] == kind
    assert spent(before) - spent(after) == pytest.approx(row["savings_usd"], rel=0.25)


async def test_turning_mend_on_saves_what_was_said(local, redis_url):
    after = await play(redis_url, clock, "[cache]\nmend = true")
    before = await play(redis_url, clock)
    row = await top_row(local, before)

    assert row["setting"] == "cache.mend = true"
    assert spent(before) - spent(after) == pytest.approx(row["savings_usd"], rel=0.25)


@pytest.mark.parametrize("pauses", PAUSES if os.environ.get("TEST_LONG") else PAUSES[:1])
async def test_turning_keep_warm_on_saves_what_was_said(local, redis_url, pauses):
    after = await play(redis_url, steady, "[cache]\nkeep_warm = true", pauses, talks=8)
    before = await play(redis_url, steady, "", pauses, talks=8)
    row = await top_row(local, before)

    assert row["setting"] == "cache.keep_warm = true"
    assert spent(before) - spent(after) == pytest.approx(row["savings_usd"], rel=0.25)
    assert not any(each.keep_warm_usd for each in after)


async def test_steady_traffic_gets_no_advice(local, redis_url):
    await local.count(*await play(redis_url, steady))

    assert (await local.json("advice"))["rows"] == []


async def test_rows_are_ranked_by_dollars_and_told_apart_by_whose_they_are(stored):
    def missed(user, cause, detail, dollars, **more):
        return record(tags={"user": user, "task": detail}, miss=Miss(cause, detail, 100, dollars), **more)

    await stored.count(
        missed("ann", "tools-changed", "grep added", 1.0),
        missed("ann", "tools-changed", "ls added", 2.0, price_is_estimated=True),
        missed("bob", "tools-changed", "ls added", 0.5),
        missed("bob", "system-changed", "block 1", 4.0, keep_warm_usd=0.75),
        missed("ann", "provider-missed", "", 9.0, keep_warm_usd=-0.5),
    )
    rows = (await stored.json("advice"))["rows"]

    assert [(row["kind"], row["whom"], row["savings_usd"]) for row in rows] == [
        ("system-changed", "tenant default, user bob", 4),
        ("tools-changed", "tenant default, user ann", 3),
        ("tools-changed", "tenant default, user bob", 0.5),
        ("keep-warm-off", "everyone", 0.25),
    ]
    assert (rows[1]["requests"], rows[1]["estimated_requests"]) == (2, 1)
    assert "(ls added)" in rows[1]["text"]
    assert (await stored.json(where=rows[1]["filters"]))["total"]["requests"] == 3
    assert (await stored.json("advice", limit=1))["cut"] == 3
