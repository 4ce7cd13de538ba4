import pytest

from kedge.simulator import Model, Reply, ToolCall
from tests.gateway.talk import MARKER, Talk, lifetimes, words
from workers.pipeline.cache.gaps import Survival, bucket
from workers.pipeline.cache.lifetimes import CostForecast
from workers.pipeline.target import USUAL_RATIOS

NO_GAPS = {"tool-call": Survival({}), "answer": Survival({}), "one-off": Survival({})}
KEEP_WARM = "[cache]\nkeep_warm = true\n"


def forecast(gaps, calls=10, running=()):
    """`gaps` counts the waits after a tool call, by their seconds."""
    waits = Survival({bucket(seconds): count for seconds, count in gaps.items()}, running)
    return CostForecast(NO_GAPS | {"tool-call": waits}, USUAL_RATIOS, 300, 3600, calls)


@pytest.mark.parametrize(
    ("gaps", "running", "long"),
    [
        ({}, [], False),
        ({10: 1000}, [], False),
        ({10: 950, 900: 50}, [], True),
        ({10: 950, 9000: 50}, [], False),  # Longer than either lifetime.
        ({10: 95, 900: 5}, [9e4] * 100, False),  # Conversations here end after two calls.
    ],
)
def test_the_long_lifetime_is_chosen_only_where_gaps_show_that_it_pays(gaps, running, long):
    assert forecast(gaps, 1, running).pays_to_write_long() == long


def test_a_wait_that_is_still_running_does_not_count_as_a_short_gap():
    assert Survival({bucket(10): 500, bucket(900): 500}, [20] * 1000).beyond(300) == pytest.approx(0.75, abs=0.01)


def test_pings_stop_before_they_cost_a_rewrite():
    returns_late = CostForecast(NO_GAPS | {"answer": Survival({bucket(3400): 100})}, USUAL_RATIOS, 300, None, 1)

    assert [done for done in range(30) if returns_late.pays_to_renew("answer", 300, done)][-1] == 11


def test_no_ping_holds_a_conversation_at_five_minutes_when_an_hour_is_cheaper():
    gaps, ends = {10: 900, 400: 100}, [9e4]

    assert not forecast(gaps, 50, ends).pays_to_renew("tool-call", 300, 0)
    assert forecast({10: 9000, 400: 100}, 2, ends * 500).pays_to_renew("tool-call", 300, 0)


async def talk_with_gaps(bench, gaps, dress=Talk.body, talk=None, **options):
    talk = talk or Talk()
    for seconds in gaps:
        await bench.wait(seconds)
        await bench.send(dress(talk.use_tool("ok")), talk.dialect, **options)
    return talk


@pytest.mark.parametrize("dress", [Talk.body, Talk.marked, lambda talk: talk.body(cache_control=MARKER)])
async def test_a_conversation_moves_to_an_hour_on_a_cold_write_and_stays(bench, dress):
    await talk_with_gaps(bench, [0, 10, 10, 600, 600, 600, 10, 600, 10], dress)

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


async def test_one_tenants_gaps_teach_another_nothing(bench):
    await talk_with_gaps(bench, [0] + [600] * 5)

    await bench.send(Talk(), tenant="other")
    await bench.send(Talk())

    assert [set(lifetimes(call.body)) for call in bench.anthropic.calls[-2:]] == [{"5m"}, {"1h"}]


@pytest.mark.parametrize(("dialect", "ttl"), [("responses", "12h"), ("chat", None)])
async def test_openai_gets_twelve_hours_where_it_offers_them(bench, dialect, ttl):
    bench.openai.model = Model("explicit", lifetimes=(1800, 43200))

    await talk_with_gaps(bench, [0] + [3000] * 5, talk=Talk(dialect, "gpt-5.6"))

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
