"""Two groupings, filters and comparisons."""

import csv
import io
import itertools
import random
import time
from collections import Counter
from datetime import date, datetime, timedelta

from shared.config.tenants import KeyTerms
from shared.server.access import key_hash
from shared.usage import periods
from shared.usage.record import Miss
from tests.usage.conftest import DAY, TENANTS, open_site, record


def varied(zone):
    """Records, each with its value in every field."""
    draw = random.Random(1)
    for _ in range(60):
        at = time.time() - draw.randrange(3) * DAY - draw.randrange(2) * 3600
        own = {name: draw.choice("ab") for name in ("model", "target_model", "provider", "tenant", "conversation")}
        own["shape"] = draw.choice(["with-tools", "no-tools"])
        optional = {name: draw.choice(["a", "b", ""]) for name in ("key", "session", "tag:user", "tag:repo")}
        tags = {name[4:]: value for name, value in optional.items() if value and ":" in name}
        miss = draw.choice([None, Miss("expired", "", 1, 0.1)])
        hour = datetime.fromtimestamp(at, zone).replace(minute=0).isoformat(timespec="minutes")
        derived = {"cause": "expired" if miss else "none", "day": hour[:10], "hour": hour}
        made = record(at=at, miss=miss, tags=tags, key=optional["key"], session=optional["session"], **own)
        yield made, own | derived | {name: value or "(none)" for name, value in optional.items()}


async def test_any_two_fields_group_and_any_field_filters(stored):
    records, values = zip(*varied(stored.settings.timezone), strict=True)
    await stored.count(*records)

    for pair, (name, value) in zip(itertools.combinations(values[0], 2), itertools.cycle(values[0].items())):
        found = Counter()
        for row in (await stored.json(period="7d", group_by=",".join(pair), where={name: value}))["rows"]:
            found[tuple(row["key"])] += row["requests"]
        assert found == Counter(tuple(each[field] for field in pair) for each in values if each[name] == value)
    for name, value in values[0].items():
        where = {"tenant": values[0]["tenant"], name: value}
        chosen = [made for made, each in zip(records, values, strict=True) if where.items() <= each.items()]
        calls = (await stored.json("calls", where=where))["rows"]
        misses = (await stored.json("misses", period="7d", limit=50, where=where))["rows"]
        assert {row["id"] for row in calls} == {made.id for made in chosen}
        assert {row["id"] for row in misses} == {made.id for made in chosen if made.miss}


async def test_the_database_and_redis_give_the_same_row(stored):
    await stored.count(
        record(outcome="failed", miss=Miss("expired", "", 3, None), price_is_estimated=True),
        record(outcome="cancelled", cost_usd=None, reports_cache=False, at=time.time() - 5),
    )
    await stored.count(record(at=time.time() - 9, miss=Miss("expired", "", 3, 0.2)))

    assert await stored.rows(provider="anthropic") == await stored.rows()


async def test_rows_past_the_limit_share_one_and_the_total_is_whole(stored):
    await stored.count(*(record(session=f"s{cost}", cost_usd=float(cost)) for cost in range(1, 6)))
    rows = await stored.rows(group_by="session,model", limit=2)

    costs = [(key, row["cost_usd"]) for key, row in rows.items()]
    assert costs == [(("s5", "sonnet"), 5), (("s4", "sonnet"), 4), (("(other)", "(other)"), 6)]


async def test_each_row_stands_beside_its_figures_of_another_period(local):
    before = time.time() - 7 * DAY
    await local.count(*(record(session=name) for name in "aab"), *(record(at=before, session=name) for name in "accc"))
    week = {"period": "7d", "compare": "previous"}

    async def requests(**query):
        rows = await local.rows(**week, **query)
        return {key: (row["requests"], row["previous"]["requests"]) for key, row in rows.items()}

    assert await requests(group_by="session") == {"a": (2, 1), "b": (1, 0), "c": (0, 3)}
    assert await requests(group_by="session", limit=1) == {"a": (2, 1), "(other)": (1, 3)}
    for group in ("day", "hour", "model"):
        assert list((await requests(group_by=group)).values()) == [(3, 4)]
    assert (await local.json(**week))["total"]["previous"]["cost_usd"] == 0.4
    table = await (await local.get(group_by="session,model", format="csv", **week)).text()
    first = next(csv.DictReader(io.StringIO(table)))
    assert [first[name] for name in ("session", "model", "cost_usd", "previous_cost_usd")] == [
        "a",
        "sonnet",
        "0.2",
        "0.1",
    ]
    calls = (await local.json("calls", group_by="session", **week))["rows"]
    assert "".join(row["session"] + row["period"][0] for row in calls) == "apcpcpcpacacbc"


async def test_a_member_sees_nothing_of_another_tenant(redis_url, sqlite_url):
    async with open_site(redis_url, tenants=TENANTS, usage={"database_url": sqlite_url}) as site:
        miss = Miss("system-changed", "", 5, 0.1)
        await site.count(*(record(tenant=name, session="s", tags={name: "x"}, miss=miss) for name in ("red", "blue")))

        for route, query in (
            ("summary", {"group_by": "session,tenant"}),
            *((each, {}) for each in ("calls", "misses", "advice", "fields")),
        ):
            assert "blue" in await (await site.get(route, "kedge_ops", session="s", **query)).text()
            own = await (await site.get(route, "kedge_red", session="s", **query)).text()
            assert "red" in own
            assert "blue" not in own
            assert (await site.get(route, "kedge_red", tenant="blue")).status == 403


async def test_an_answer_says_how_much_of_its_period_is_kept(site):
    today = date.fromisoformat((await site.json())["to"])
    expected = {"90d": "all", f"{today - timedelta(90)}..{today}": "part", "2001-01-01": "none"}

    assert {period: (await site.json(period=period))["kept"] for period in expected} == expected
    assert (await site.json(period="90d", compare="previous"))["compare"]["kept"] == "none"


def test_weeks_begin_on_monday_and_months_on_the_first():
    expected = {
        "this-week": "2026-03-02..2026-03-04",
        "last-week": "2026-02-23..2026-03-01",
        "this-month": "2026-03-01..2026-03-04",
        "last-month": "2026-02-01..2026-02-28",
    }
    assert {name: "{}..{}".format(*periods.parse(name, date(2026, 3, 4))) for name in expected} == expected


async def test_exports_of_different_views_have_different_names(local):
    views = [{}, {"tenant": "red"}, {"tenant": "blue"}, {"period": "yesterday"}, {"group_by": "tag:team.name"}]
    views += [{"model": "a/b"}, {"model": 'a"b'}, {"compare": "previous"}]
    names = [(await local.get(format="csv", **view)).content_disposition.filename for view in views]
    today = (await local.json())["to"]

    assert len(set(names)) == len(views)
    assert names[1] == f"kedge-usage-red-by-shape-{today}-{today}.csv"


async def test_a_bad_grouping_filter_or_comparison_is_named(local):
    for query in (
        *("group_by=model,key,day", "group_by=model,model", "group_by=tag:", "group_by=", "compare=then"),
        *("user=ann", "model=a&model=b", "compare=previous&period=0001-01-01", "group_by=tag:a;%2B1,model"),
    ):
        response = await local.client.get(f"/v1/usage/summary?{query}")
        assert response.status == 400
        assert query.split("=")[0] in (await response.json())["error"]["message"]


async def test_a_period_at_either_end_of_the_calendar_can_be_compared(local):
    await local.count(record())

    for period, group in itertools.product(("0001-01-01", "9999-12-31"), ("day", "hour")):
        [row] = (await local.json(period=period, compare="today", group_by=group))["rows"]
        assert (row["requests"], row["previous"]["requests"]) == (0, 1)


async def test_a_key_is_shown_with_its_name(redis_url, sqlite_url):
    async with open_site(redis_url, tenants=TENANTS, usage={"database_url": sqlite_url}) as site:
        made = (await site.keys.add(KeyTerms(tenant="red", name="laptop"), key_hash("kedge_laptop"), by="ops")).id
        await site.count(record(tenant="red", key=made, miss=Miss("system-changed", "", 5, 0.1)))

        assert (await site.rows(key="kedge_red", group_by="key"))[made]["key_name"] == "laptop"
        assert (await site.json("advice", "kedge_red"))["rows"][0]["whom"] == "tenant red, key laptop"
