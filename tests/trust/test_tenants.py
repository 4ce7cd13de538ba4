"""What a key may do, and what it may see."""

import asyncio
import json

import pytest

from kedge.simulator import Reply
from shared.server.access import new_key
from tests.trust.client import DIALECTS, after_tool, question, until, with_tool
from tests.trust.team import CONFIG, KEYS


@pytest.fixture
def fleet(shared_fleet):
    return shared_fleet(CONFIG, edges=2)


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_missing_or_unknown_key_is_refused(client, provider, dialect):
    for key in (None, new_key()):
        result = await client.call(dialect, key=key)
        assert (result.status, "Kedge key" in result.error) == (401, True)
    assert not provider.calls


async def test_every_role_asks_for_a_key_before_it_shows_data(client, fleet):
    asked = [(member, "/metrics") for member in (fleet.edges[0], *fleet.workers, *fleet.aggregators)]
    asked += [(member, "/v1/usage/summary") for member in (fleet.edges[0], *fleet.aggregators)]
    for member, path in [*asked, (fleet.edges[0], "/v1/models")]:
        assert (await client.get(path, url=member.url)).status == 401
        assert (await client.get(path, url=member.url, key=KEYS["root"])).status == 200


async def test_a_tenant_sees_its_own_usage_and_an_admin_sees_all(client, provider):
    async def rows(name, query):
        return (await client.get(f"/v1/usage/{query}", key=KEYS[name])).payloads[0]["rows"]

    async def models(name):
        return {row["key"] for row in await rows(name, "summary?group_by=model")} & {"of-ada", "of-bob"}

    async def both_are_counted():
        return await models("root") == {"of-ada", "of-bob"}

    for name in ("ada", "bob"):
        assert await client.works(body=question("messages", name, model=f"of-{name}"), key=KEYS[name])
    await until(both_are_counted)

    assert (await models("ada"), await models("bob")) == ({"of-ada"}, {"of-bob"})
    assert (await client.get("/v1/usage/summary?tenant=bob", key=KEYS["ada"])).status == 403
    conversation = (await rows("bob", "summary?group_by=conversation"))[0]["key"]
    assert await rows("bob", f"calls?conversation={conversation}")
    assert await rows("ada", f"calls?conversation={conversation}") == []


async def test_a_tenant_sees_its_own_metrics_and_an_admin_sees_all(client, provider, fleet):
    for name in ("ada", "bob"):
        assert await client.works(key=KEYS[name])

    own = (await client.get("/metrics", key=KEYS["ada"])).body.decode()
    samples = [line for line in own.splitlines() if not line.startswith("#")]
    everything = (await client.get("/metrics", key=KEYS["root"])).body.decode()

    assert samples and all('tenant="ada"' in line for line in samples)
    for shown in ('"bob"', "kedge_queue_depth{", "kedge_queue_wait_seconds_count{", "kedge_calls_in_flight{"):
        assert shown in everything
    assert (await client.get("/metrics?scope=process", key=KEYS["ada"])).status == 403
    assert (await client.get("/metrics", url=fleet.workers[0].url, key=KEYS["ada"])).status == 403


async def test_metrics_count_the_call_that_was_just_answered(client, provider):
    counts = []
    for _ in range(8):
        assert await client.works(key=KEYS["ada"])
        lines = (await client.get("/metrics", key=KEYS["ada"])).body.decode().splitlines()
        counts.append(sum(float(line.split()[-1]) for line in lines if line.startswith("kedge_provider_attempts")))

    assert counts == [counts[0] + number for number in range(8)]


async def test_one_tenants_edits_are_not_replayed_for_another(client, provider):
    listing = json.dumps([{"id": n, "state": "ready"} for n in range(50)], indent=4)
    first = after_tool("messages", question("messages", **with_tool("messages")), "call_1", listing)
    second = after_tool("messages", first, "call_2", "ok")
    sent = []
    for name, body in (("ada", first), ("ada", second), ("bob", second)):
        assert await client.works(body=body, key=KEYS[name], headers={"x-kedge-compression": "safe"})
        sent.append(json.dumps(listing).encode() in provider.calls[-1].raw)

    assert sent == [False, False, True]


async def test_tools_are_restored_only_for_their_tenant_and_credential(client, provider):
    first = question("messages", "Many words. " * 3000, **with_tool("messages", "private_tool"))
    final = after_tool("messages", first, "call_1", "ok")
    del final["tools"]
    restored = []
    for name, account, body in (("ada", "a", first), ("bob", "a", final), ("ada", "b", final)):
        assert await client.works(body=body, key=KEYS[name], headers={"x-api-key": account})
        restored.append(b"private_tool" in provider.calls[-1].raw)
    first["system"] = final["system"] = "Another conversation."
    for body in (first, final):
        assert await client.works(body=body, key=KEYS["ada"], headers={"x-api-key": "a"})

    assert restored == [True, False, False]
    assert b"private_tool" in provider.calls[-1].raw


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_tenant_gets_only_its_allowed_models(client, provider, dialect):
    for model in ("large-1", "configured"):
        refused = await client.call(dialect, question(dialect, model=model), key=KEYS["narrow"])
        assert (refused.status, model in refused.error, provider.calls) == (403, True, [])
    assert await client.works(dialect=dialect, body=question(dialect, model="small-1"), key=KEYS["narrow"])
    assert (await client.get("/v1/models", key=KEYS["narrow"])).payloads[0]["data"] == []


async def test_two_edges_share_one_rate_limit(client, provider, fleet):
    calls = [client.call(list(DIALECTS)[n % 3], url=fleet.edges[n % 2].url, key=KEYS["hasty"]) for n in range(24)]
    refused = [result for result in await asyncio.gather(*calls) if not result.normal]

    assert (len(provider.calls), len(refused)) == (5, 19)
    assert {result.dialect for result in refused} == set(DIALECTS)
    for result in refused:
        assert (result.status, "5 requests a minute" in result.error) == (429, True)
        assert 1 <= int(result.headers["retry-after"]) <= 12
    assert await client.works(key=KEYS["ada"])


async def test_a_budget_holds_under_racing_calls(client, provider, fleet):
    provider.respond = lambda _: Reply(" word" * 90, delay=0.1)  # $0.09 of a possible $0.10.
    body = question("chat", model="priced", max_tokens=100)
    for _ in range(3):
        racing = [client.call("chat", body, url=fleet.edges[n % 2].url, key=KEYS["thrifty"]) for n in range(30)]
        refused = [result for result in await asyncio.gather(*racing) if not result.normal]
        assert all(result.status == 429 and int(result.headers["retry-after"]) for result in refused)

    # Eleven fit only because each settled call gave back the cent that it did not spend.
    assert sum(call.output_tokens for call in provider.calls) == 11 * 90
    assert all("has less left" in result.error for result in refused)


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_spent_budget_says_when_it_renews(client, provider, dialect):
    result = await client.call(dialect, question(dialect, model="priced"), key=KEYS["broke"])

    assert (result.status, "come back at" in result.error, provider.calls) == (429, True, [])
    assert 1 <= int(result.headers["retry-after"]) <= 31 * 86400
    assert result.headers["x-should-retry"] == "false"


async def test_a_budget_cannot_be_spent_on_a_model_with_no_price(client, provider):
    result = await client.call(key=KEYS["thrifty"])

    assert (result.status, "needs a price" in result.error, provider.calls) == (403, True, [])
