from functools import partial

import pytest

from kedge.simulator import Model, Reply, ToolCall
from shared.redis import keys
from tests.gateway.talk import MARKER, Talk, lifetimes, words
from workers.state.gap_log import WEEK

KEEP_WARM = "[cache]\nkeep_warm = true\n"


async def talk_with_gaps(bench, gaps, dress=Talk.body, talk=None, **options):
    talk = talk or Talk()
    for seconds in gaps:
        await bench.wait(seconds)
        await bench.send(dress(talk.use_tool("ok")), talk.dialect, **options)
    return talk


@pytest.mark.parametrize("dress", [Talk.body, Talk.marked, lambda talk: talk.body(cache_control=MARKER)])
async def test_a_conversation_moves_to_an_hour_on_a_cold_write_and_stays(bench, dress):
    await talk_with_gaps(bench, [0, 10, 10, 600, 600, 600, 600, 10, 600, 10], dress)

    used = [set(lifetimes(call.body)) for call in bench.anthropic.calls]
    moved = used.index({"1h"})
    assert used == [{"5m"}] * moved + [{"1h"}] * (len(used) - moved)
    assert moved >= 3 and bench.anthropic.calls[moved].bill.read == 0
    assert bench.anthropic.calls[-2].bill.read == bench.anthropic.calls[-3].bill.total


async def test_a_warm_conversation_keeps_its_lifetime_whatever_the_tenant_learns(bench):
    slow, brisk = Talk(), Talk()
    for _ in range(6):
        await talk_with_gaps(bench, [200, 200], talk=brisk)
        await bench.send(slow.use_tool("ok"))

    assert [set(lifetimes(call.body)) for call in bench.anthropic.calls[-2:]] == [{"5m"}, {"1h"}]


def new_system_prompt(talk, number):
    talk.system = f"Round {number}.\n{talk.system}"


def new_tool(talk, number):
    talk.tools = ["query", f"tool_{number}"]


def new_model(talk, number):
    talk.model = ("claude-sonnet-4-5", "claude-sonnet-5", "claude-sonnet-5-6")[number]


@pytest.mark.parametrize("change", [new_system_prompt, new_tool, new_model])
async def test_a_client_that_often_breaks_its_cache_does_not_pay_for_an_hour(bench, change):
    await talk_with_gaps(bench, ([10] * 9 + [600]) * 4)
    talk = await talk_with_gaps(bench, [10] * 3)
    assert set(lifetimes(bench.anthropic.calls[-1].body)) == {"1h"}
    before = len(bench.anthropic.calls)

    for number in range(3):
        change(talk, number)
        await talk_with_gaps(bench, [10] * 3, talk=talk)

    assert sum(call.bill.write_1h for call in bench.anthropic.calls[before:]) == 0


async def test_a_long_conversation_keeps_its_hour_through_one_change(bench):
    talk = await talk_with_gaps(bench, ([10] * 9 + [600]) * 4)

    new_tool(talk, 1)
    await talk_with_gaps(bench, [10], talk=talk)

    assert set(lifetimes(bench.anthropic.calls[-1].body)) == {"1h"}


async def test_a_lone_question_that_was_answered_is_not_pinged(bench):
    bench.worker(KEEP_WARM)
    bench.anthropic.script.append(Reply("Forty-two."))

    await bench.send(Talk())
    await bench.wait(2000)

    assert len(bench.anthropic.calls) == 1


async def test_one_tenants_gaps_teach_another_nothing(bench):
    await talk_with_gaps(bench, [0] + [600] * 6)

    await bench.send(Talk(), tenant="other")
    await bench.send(Talk())

    assert [set(lifetimes(call.body)) for call in bench.anthropic.calls[-2:]] == [{"5m"}, {"1h"}]


@pytest.mark.parametrize(("dialect", "ttl"), [("responses", "12h"), ("chat", None)])
async def test_openai_gets_twelve_hours_where_it_offers_them(bench, dialect, ttl):
    bench.openai.model = Model("explicit", lifetimes=(1800, 43200))

    await talk_with_gaps(bench, [0] + [3000] * 9, talk=Talk(dialect, "gpt-5.6"))

    assert bench.openai.calls[-1].body.get("prompt_cache_options", {}).get("ttl") == ttl


SLOW = [0] + [4500] * 5  # Past even the long lifetime, so that only a ping can help.


async def test_pings_keep_a_cache_warm_and_are_metered_under_their_own_key(bench):
    bench.worker(KEEP_WARM)

    await talk_with_gaps(bench, SLOW, lambda talk: talk.marked(MARKER | {"ttl": "1h"}, stream=True))

    *_, before, ping, last = bench.anthropic.calls
    assert (ping.ping, ping.body["max_tokens"], ping.bill.read, last.bill.read) == (
        True,
        0,
        before.bill.total,
        before.bill.total,
    )
    pings = [record for record in await bench.records() if record.shape == "keep-warm"]
    assert len(pings) == sum(call.ping for call in bench.anthropic.calls)
    assert all(record.cost_usd > 0 == record.baseline_usd for record in pings)
    assert (await bench.last()).miss is None


@pytest.mark.parametrize(
    ("config", "headers"),
    [
        ("", {}),
        (KEEP_WARM, {"authorization": "Bearer sk-ant-oat01-x"}),
        (KEEP_WARM + "keep_warm_memory_mb = 0.001", {}),
    ],
    ids=["not asked for", "subscription", "no memory"],
)
async def test_no_ping_is_sent(bench, config, headers):
    bench.worker(config)

    await talk_with_gaps(bench, SLOW, lambda talk: talk.marked(MARKER | {"ttl": "1h"}), headers=headers)

    assert not any(call.ping for call in bench.anthropic.calls)


async def test_a_tenant_that_fills_the_room_for_pings_takes_none_from_another(bench):
    bench.worker(KEEP_WARM + "keep_warm_memory_mb = 0.2")
    hourly = partial(Talk.marked, marker=MARKER | {"ttl": "1h"})
    modest = await talk_with_gaps(bench, SLOW, hourly)
    for _ in range(30):
        await bench.send(hourly(Talk().use_tool("ok")), tenant="greedy")
    cached = [call for call in bench.anthropic.calls if not call.ping][len(SLOW) - 1].bill.total

    await talk_with_gaps(bench, SLOW[-1:], hourly, modest)

    assert bench.anthropic.calls[-1].bill.read == cached


async def test_pings_stop_when_the_conversation_moves_on_at_another_worker(bench):
    bench.worker(KEEP_WARM)
    talk = await talk_with_gaps(bench, SLOW, lambda talk: talk.marked(MARKER | {"ttl": "1h"}))
    bench.anthropic.script.append(Reply(calls=[ToolCall("query", {})]))
    await bench.send(talk.reply(), worker=bench.worker())
    sent = len(bench.anthropic.calls)

    await bench.wait(20_000)

    assert len(bench.anthropic.calls) == sent


async def test_no_ping_pays_full_price_for_an_unmarked_tail(bench):
    def marked_early(talk):
        system = [{"type": "text", "text": talk.system, "cache_control": MARKER | {"ttl": "1h"}}] * 4
        return talk.body(system=system)

    bench.worker(KEEP_WARM)

    await talk_with_gaps(bench, SLOW, marked_early, Talk().reply(words("tail", 3000)))

    assert not any(call.ping for call in bench.anthropic.calls)


async def gaps_counted(bench):
    await bench.store.ask("PING")
    counts = await bench.store.client.hvals(keys.GAPS("default", str(int(bench.now // WEEK))))
    return sum(map(int, counts))


async def test_a_call_that_is_sent_again_is_no_gap(bench):
    talk = await talk_with_gaps(bench, [0, 10])

    for _ in range(3):
        await bench.wait(400)
        await bench.send(talk)

    assert await gaps_counted(bench) == 1


async def test_a_call_that_is_retried_after_an_error_ends_one_gap(bench):
    talk = (await talk_with_gaps(bench, [0])).use_tool("ok")

    for _ in range(3):
        too_many_markers = [{"type": "text", "text": "x", "cache_control": MARKER}] * 5
        refused = talk.body(messages=[*talk.body()["messages"], {"role": "user", "content": too_many_markers}])
        assert (await bench.post(refused)).status == 400
    await bench.send(talk)

    assert await gaps_counted(bench) == 1


async def test_a_new_tenants_first_pause_is_bridged(bench):
    bench.worker(KEEP_WARM)

    await talk_with_gaps(bench, [0, 10, 500])

    _, before, ping, last = bench.anthropic.calls
    assert ping.ping and last.bill.read == before.bill.total


@pytest.mark.parametrize(
    ("config", "model", "limit"),
    [
        ("", "gpt-5.6", {"max_completion_tokens": 16}),
        (
            'markers = { chat = "prompt_cache_breakpoint" }\nmax_tokens_field = "max_tokens"\n',
            "gpt-4.1",
            {"max_tokens": 1},
        ),
    ],
)
async def test_a_chat_ping_has_the_output_limit_that_its_target_takes(bench, config, model, limit):
    bench.openai.model = Model("explicit", lifetimes=(1800, 43200))
    price = "price = { input = 1, cache_read = 0.05, output = 5 }"
    target = f'{{ provider = "own", model = "{model}", {price} }}'
    row = '[providers.own]\npreset = "openai"\nbase_url = "OPENAI/v1"\napi_key = "k"\ncache_ttl_seconds = 1800\n'
    bench.worker(f"{KEEP_WARM}{row}{config}[models.mine]\ntargets = [{target}]")

    await talk_with_gaps(bench, [0, 0, 2500], lambda talk: talk.body(max_tokens=500), Talk("chat", "mine"))

    _, _, ping, _ = bench.openai.calls
    assert {name: value for name, value in ping.body.items() if name.startswith("max_")} == limit
    assert (ping.body["model"], (await bench.records())[2].model) == (model, "mine")


@pytest.mark.parametrize(("neighbours", "pings"), [(0, 1), (5, 0)])
async def test_no_ping_pays_to_read_a_head_that_other_conversations_keep_warm(bench, neighbours, pings):
    bench.worker(KEEP_WARM)
    waiting = await talk_with_gaps(bench, [0, 0])

    await talk_with_gaps(bench, [50] * neighbours, talk=Talk(system=waiting.system))
    await bench.wait(280 - 50 * neighbours)

    assert sum(call.ping for call in bench.anthropic.calls) == pings
