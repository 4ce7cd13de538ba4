import csv
import io
import random
import time
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from shared.config.usage import Usage
from shared.redis import keys
from shared.usage import layout
from shared.usage.record import Miss, Tokens
from shared.usage.rollup import Rollup, entry_of
from tests.usage.conftest import DAY, open_site, record


async def test_a_row_holds_the_sums_of_its_attempts(site):
    await site.count(
        record(at=(at := int(time.time())), miss=Miss("expired", "after 6 minutes", 20, 0.05)),
        record(at=at - 1, outcome="cancelled", cost_usd=0.2, miss=Miss("first-call", "", 0, 0.0)),
        record(at=at - 2, outcome="failed", tokens=Tokens(), cost_usd=0.0, baseline_usd=0.0),
        record(shape="keep-warm", baseline_usd=0.0),
    )
    rows = await site.rows(period="today", group_by="shape")

    assert datetime.fromisoformat(rows["with-tools"].pop("last_at")).timestamp() == at
    assert rows["with-tools"] == {
        "key": "with-tools",
        "requests": 3,
        "failed": 1,
        "cancelled": 1,
        "hit_rate": 0.7,
        "input_tokens": 20,
        "cache_read_tokens": 140,
        "cache_write_tokens": 40,
        "output_tokens": 10,
        "cost_usd": 0.3,
        "baseline_usd": 0.6,
        "savings_usd": 0.3,
        "misses": 2,
        "collapses": 1,
        "miss_tokens": 20,
        "miss_cost_usd": 0.05,
        "unpriced_requests": 0,
        "unreported_requests": 0,
        "estimated_requests": 0,
    }
    assert rows["keep-warm"]["savings_usd"] == -0.1


async def test_an_unknown_price_is_never_free(site):
    unknown = {"model": "new", "cost_usd": None, "baseline_usd": None, "miss": Miss("rerouted", "", 9, None)}
    await site.count(record(**unknown), record(model="new", outcome="failed", cost_usd=0.0, baseline_usd=0.0), record())
    answer = await site.json(group_by="model")

    new = answer["rows"][1]
    assert [new[name] for name in ("cost_usd", "baseline_usd", "savings_usd", "miss_cost_usd")] == [None] * 4
    assert (answer["total"]["cost_usd"], answer["total"]["unpriced_requests"]) == (0.1, 1)


async def test_a_provider_without_cache_figures_is_left_out_of_the_hit_rate(site):
    await site.count(record(), record(provider="silent", reports_cache=False, tokens=Tokens(input=900)))
    answer = await site.json(group_by="provider")

    assert {row["key"]: row["hit_rate"] for row in answer["rows"]} == {"anthropic": 0.7, "silent": None}
    assert (answer["total"]["hit_rate"], answer["total"]["unreported_requests"]) == (0.7, 1)


async def test_periods_take_whole_days(site):
    await site.count(*(record(at=time.time() - days * DAY) for days in (0, 1, 1, 6, 7, 29, 30, 89, 90)))
    today = date.fromisoformat((await site.json())["to"])
    expected = {"today": 1, "yesterday": 2, "7d": 4, "30d": 6, f"{today - timedelta(7)}": 1}
    expected |= {f"{today - timedelta(30)}..{today - timedelta(7)}": 3, "0001-01-01..9999-12-31": 8, "2001-01-01": 0}

    assert {period: (await site.json(period=period))["total"]["requests"] for period in expected} == expected


def test_days_and_hours_follow_the_time_zone_through_a_clock_change():
    settings = Usage(timezone=ZoneInfo("America/New_York"))
    times = ["2026-11-01T03:59Z", "2026-11-01T05:30Z", "2026-11-01T06:30Z", "2026-11-02T04:59Z"]
    attempts = [entry_of(record(at=datetime.fromisoformat(at).timestamp()), settings) for at in times]
    rollup = Rollup(attempts, settings)
    commands = rollup.commands({table: {} for table in rollup.tables})
    rows = {command[1]: command[2::2] for command in commands if command[0] == "HSET"}

    assert rows[keys.rollup_table("default", date(2026, 10, 31), "hour")] == (b"2026-10-31T23:00-04:00",)
    hours = (b"2026-11-01T01:00-04:00", b"2026-11-01T01:00-05:00", b"2026-11-01T23:00-05:00")
    assert rows[keys.rollup_table("default", date(2026, 11, 1), "hour")] == hours


@pytest.mark.real_redis  # It weighs Redis's own encoding.
async def test_storage_is_bounded_and_every_grouping_still_has_the_right_total(redis_url):
    draw = random.Random(1).randrange
    records = [
        record(model=f"{draw(200)}" + "m" * 5000, conversation=f"c{draw(200)}", tokens=Tokens(input=draw(10**6)))
        for _ in range(600)
    ]
    async with open_site(redis_url, usage={"rows_per_day": 10}) as site:
        for start in range(0, 600, 40):
            await site.count(*records[start : start + 40])

        for group in layout.GROUPS:
            rows = (await site.rows(group_by=group)).values()
            assert len(rows) <= 11
            assert sum(row["input_tokens"] for row in rows) == sum(each.tokens.input for each in records)
            assert sum(row["cost_usd"] for row in rows) == pytest.approx(60)
        assert list((await site.requests(group_by="model", limit=3)).items())[3][0] == "(other)"
        dated = set(await site.redis.keys()) - {
            key.encode() for key in (keys.USAGE, keys.ROLLUP_REVISION, keys.COUNTED)
        }
        assert len(dated) == 2 * len(layout.GROUPS) + 10
        assert all([0 < await site.redis.ttl(key) <= 90 * DAY for key in dated])
        assert sum([len(await site.redis.dump(key)) for key in dated]) < 20_000


async def test_a_new_conversation_gets_a_row_on_a_crowded_day(redis_url):
    async with open_site(redis_url, usage={"rows_per_day": 4}) as site:
        await site.count(*(record(conversation=f"old{number}", cost_usd=1.0 + number) for number in range(9)))
        for step in range(1, 4):
            await site.count(record(conversation="new", at=time.time() + step, cost_usd=0.01))
        found = await site.requests(group_by="conversation")

    assert (found["old8"], found["old7"], found["new"], found["(other)"]) == (1, 1, 3, 6)


async def test_misses_come_dearest_first_and_calls_in_order(site):
    now = time.time()
    await site.count(
        record(at=now - 1, miss=Miss("tools-changed", "grep", 500, 0.5)),
        record(at=now, miss=Miss("rerouted", "", 900, None)),
        record(at=now - DAY, miss=Miss("first-call", "", 0, 0.0)),
        *(record(conversation="other", miss=Miss("expired", "", 1, 0.001 * number)) for number in range(1, 5)),
    )

    misses = (await site.json("misses", period="7d"))["rows"]
    assert [row["miss_cost_usd"] for row in misses] == [0.5, 0.004, 0.003, 0.002, 0.001, None]
    calls = (await site.json("calls", conversation="talk"))["rows"]
    assert [row["cause"] for row in calls] == ["first-call", "tools-changed", "rerouted"]
    assert (calls[1]["detail"], calls[1]["input_tokens"], calls[1]["cache_read_tokens"]) == ("grep", 10, 70)


async def test_only_the_dearest_misses_and_the_latest_calls_are_kept(site):
    await site.count(*(record(miss=Miss("expired", "", 1, float(cost))) for cost in range(600, 0, -1)))
    await site.count(record(miss=Miss("expired", "", 1, 0.5)))

    assert await site.redis.zcard(keys.rollup_misses("default", (await site.json())["to"])) == 50
    assert (await site.json("misses", limit=50))["rows"][-1]["miss_cost_usd"] == 551
    calls = (await site.json("calls", conversation="talk"))["rows"]
    assert (len(calls), calls[-1]["miss_cost_usd"]) == (500, 0.5)


async def test_a_tenant_sees_only_itself_and_an_admin_sees_all(team):
    miss = Miss("expired", "", 5, 0.1)
    await team.count(record(tenant="red", miss=miss), *(record(tenant="blue", miss=miss) for _ in range(2)))

    for group in layout.GROUPS:
        assert (await team.json(key="kedge_red", group_by=group))["total"]["requests"] == 1
    for route, query in (("misses", {}), ("calls", {"conversation": "talk"}), ("summary", {})):
        assert len((await team.json(route, "kedge_red", **query))["rows"]) == 1
        assert (await team.get(route, **query)).status == 401
        for tenant in ("blue", "*", ""):
            assert (await team.get(route, "kedge_red", tenant=tenant, **query)).status == 403
    assert await team.requests(key="kedge_ops", group_by="tenant") == {"blue": 2, "red": 1}
    assert await team.requests(key="kedge_ops", group_by="tenant", tenant="red") == {"red": 1}
    same_name = (await team.json(key="kedge_ops", group_by="conversation"))["rows"]
    assert [(row["tenant"], row["key"]) for row in same_name] == [("blue", "talk"), ("red", "talk")]


async def test_csv_keeps_names_as_text_and_numbers_as_numbers(site):
    names = {"=1+1": "'=1+1", " @x": "' @x", "a;-2": "a;'-2", "\t+1": "\\t+1", 'é,"\n': 'é,"\\n'}
    await site.count(*(record(model=name, baseline_usd=0.0) for name in names), record(model="new", cost_usd=None))
    response = await site.get(group_by="model", format="csv")
    rows = {row["key"]: row for row in csv.DictReader(io.StringIO(await response.text()))}

    assert rows.keys() == {*names.values(), "new"}
    assert (rows["'=1+1"]["savings_usd"], rows["new"]["cost_usd"]) == ("-0.1", "unknown")
    assert (await (await site.get(period="yesterday", format="csv")).text()).startswith("key,requests,")


async def test_a_bad_parameter_is_named(site):
    for query in (
        *("period=week", "period=", "period=2026-02-30", "period=2026-03-02..2026-03-01", "period=2026-03-02.."),
        *("group_by=colour", "groupby=model", "format=xml", "limit=0", "limit=1001", "limit=²", "tenant=a:b"),
        "period=7d&period=30d",
    ):
        response = await site.client.get(f"/v1/usage/summary?{query}")
        assert response.status == 400
        assert query.split("=")[0] in (await response.json())["error"]["message"]
    assert (await site.get("calls")).status == 400
