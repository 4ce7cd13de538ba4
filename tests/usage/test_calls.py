"""A conversation's calls, with and without a database."""

import time
from typing import get_args

import pytest

from shared.usage import habits
from shared.usage.record import Cause, Miss
from tests.usage.conftest import DAY, open_site, record


@pytest.fixture(params=["redis", "sqlite"])
async def site(request, redis_url, sqlite_url):
    async with open_site(
        redis_url, usage={"database_url": sqlite_url if request.param == "sqlite" else "off"}
    ) as opened:
        yield opened


async def numbers(site, **query):
    return [row["number"] for row in (await site.json("calls", conversation="talk", **query))["rows"]]


async def test_calls_keep_their_numbers_in_any_period_and_pings_and_retries_take_none(site):
    now = time.time()
    await site.count(
        record(at=now - DAY, request_id="one"),
        record(at=now - DAY + 1, request_id="one", shape="keep-warm"),
        record(at=now - 3, request_id="two", outcome="failed"),
        record(at=now - 2, request_id="two"),
        record(at=now - 1),
    )

    assert await numbers(site, period="7d") == [1, None, 2, 2, 3]
    assert await numbers(site, period="today") == [2, 2, 3]
    assert await numbers(site, limit=2, offset=1) == [2, 2]


async def test_a_cut_is_named_and_renumbers_nothing(site):
    await site.count(*(record(at=time.time() - 600 + number) for number in range(520)))
    answer = await site.json("calls", conversation="talk")

    first = 1 if site.database else 21
    assert [row["number"] for row in answer["rows"]] == list(range(first, 521))
    assert answer["cut"] == first - 1
    assert (await site.json("calls", conversation="talk", limit=5))["cut"] == 515


async def test_a_period_without_calls_differs_from_one_whose_calls_are_gone(site):
    await site.count(record(at=time.time() - 10 * DAY))
    expected = {"today": "none", "30d": "listed" if site.database else "not-kept", "2001-01-01": "not-kept"}

    assert {
        each: (await site.json("calls", conversation="talk", period=each))["state"] for each in expected
    } == expected


async def test_a_miss_names_its_call_its_cause_and_what_to_change(site):
    await site.count(record(), record(miss=Miss("rerouted", "to cheap/small", 900, 0.5), usage_is_estimated=True))
    (miss,) = (await site.json("misses"))["rows"]
    calls = (await site.json("calls", conversation=miss["conversation"]))["rows"]

    assert [(row["id"] == miss["id"], row["estimated"]) for row in calls] == [(False, False), (True, True)]
    assert miss["why"].startswith("The call went to another target")
    assert miss["why"].endswith("(to cheap/small).")
    assert "rate limits" in miss["change"]


def test_every_cause_has_its_sentence():
    assert set(get_args(Cause)) <= habits.HABITS.keys()
