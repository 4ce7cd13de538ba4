"""This code takes over the Redis of each earlier release, and goes on as that release did."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from tests.batches.provider_apis import Batch
from tests.batches.team import until
from tests.fleet import Fleet
from tests.upgrade import dump
from tests.upgrade.fitted import as_released
from tests.upgrade.visit import HEADERS, Visit

pytestmark = pytest.mark.real_redis


async def take_over(stored):
    """The worker starts only once usage has been read, since the batches that it resumes add to the totals."""
    facts = stored.facts
    seen = SimpleNamespace(facts=facts)
    async with Fleet(stored.config, workers=0, aggregators=0) as fleet, Visit(fleet) as visit:
        move = dump.Move(facts, fleet.provider_url)
        with dump.connect(fleet.redis_url) as client:
            dump.load(client, stored.keys, move)
        for batch in facts["shipped"]:
            visit.remote.batches[batch["id"]] = Batch(batch["id"], batch["dialect"], batch["requests"], HEADERS)

        async def is_counted():
            return not (await visit.get("/v1/usage/summary"))["behind_seconds"]

        await asyncio.to_thread(fleet.spawn, "aggregator")
        await until(is_counted)
        seen.expected_reports = move.report(facts["reports"])
        seen.reports = {path: await visit.get(path) for path in seen.expected_reports}
        await asyncio.to_thread(fleet.spawn, "worker")
        seen.batches = {path: await visit.ended(path) for path in [*facts["finished"], *facts["running"]]}
        seen.items_run = len(visit.provider.calls)
        seen.shipped = list(visit.remote.batches)
        seen.sent = {name: await visit.call(step["call"]) for name, step in facts["next"].items()}
    return seen


@pytest.fixture(scope="module", params=dump.formats())
def upgraded(request):
    return asyncio.run(take_over(dump.Dump(request.param)))


def known_part(found, expected):
    """Later releases add columns, which a dump has no say in."""
    if isinstance(found, dict) and isinstance(expected, dict):
        return {name: known_part(value, expected[name]) for name, value in found.items() if name in expected}
    if isinstance(found, list) and isinstance(expected, list) and len(found) == len(expected):
        return list(map(known_part, found, expected))
    return found


def test_each_conversation_goes_on_with_the_same_bytes(upgraded):
    for name, step in upgraded.facts["next"].items():
        assert "[line above repeats" in upgraded.sent[name]["body"], name  # Compression is off: this is the ledger's.
        assert as_released(name, upgraded.sent[name]) == step["sent"], name


def test_usage_has_the_same_totals_and_rows(upgraded):
    for path, expected in upgraded.expected_reports.items():
        assert known_part(upgraded.reports[path], expected) == expected, path


def test_a_finished_batch_has_the_same_results(upgraded):
    for path, expected in upgraded.facts["finished"].items():
        assert known_part(upgraded.batches[path], expected) == expected, path


def test_a_running_batch_ends_with_one_result_for_each_item(upgraded):
    for path, expected in upgraded.facts["running"].items():
        lines = map(json.loads, upgraded.batches[path]["lines"])
        results = [(line["custom_id"], line["result"]["message"]["content"][0]["text"]) for line in lines]
        assert sorted(results) == sorted(expected.items()), path


def test_no_item_that_was_done_or_shipped_is_paid_for_again(upgraded):
    texts = [text for results in upgraded.facts["running"].values() for text in results.values()]

    assert upgraded.items_run == texts.count("Done.")
    assert upgraded.shipped == [batch["id"] for batch in upgraded.facts["shipped"]]
