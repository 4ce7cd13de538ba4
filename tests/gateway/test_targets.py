"""Patterns, service tiers, pools and cooldowns."""

import asyncio
from collections import Counter

import pytest
from pydantic import ValidationError

from kedge.simulator import Reply
from shared.config.providers import Provider
from shared.dialects import CHAT
from tests.gateway.conftest import CHEAP
from tests.gateway.talk import CLAUDE, Talk, extends
from tests.gateway.test_route import routes, told
from workers.transports import Outgoing
from workers.transports.keyed import url_of

TIERS = """
[providers.flexible]
preset = "openai"
base_url = "OPENAI/v1"
api_key = "team-key"
[models.agent]
targets = [
  { provider = "flexible", model = "gpt-5.5", body = { service_tier = "flex" }, price = { input = 1, output = 1 } },
  { provider = "flexible", model = "gpt-5.5", price = { input = 2, output = 2 } },
]
"""
KEYS = "".join(
    f'[providers.{name}]\npreset = "anthropic"\nbase_url = "ANTHROPIC"\napi_key = "{name}"\n' for name in ("one", "two")
)
POOL = routes("spread", [f'{{ provider = "{name}", model = "{CLAUDE}" }}' for name in ("one", "two")], KEYS)


@pytest.mark.parametrize(
    ("asked", "sent"),
    [
        ("claude-haiku-4-5", "eu/claude-haiku-4-5"),
        ("claude-haiku-3", "exact"),
        ("claude-opus-5-6", "any-claude"),
        ("claude-opus-5-6[1m]", "long"),
        ("claude-opus-5-61", "any-claude"),
        ("vendor/meta/llama", "meta/llama"),
    ],
)
async def test_an_exact_name_wins_and_then_the_longest_pattern(bench, asked, sent):
    entries = {
        "claude-*": "any-claude",
        "claude-haiku-*": "eu/{model}",
        "claude-haiku-3": "exact",
        "vendor/*": "{after_slash}",
        "claude-*[1m]": "long",
    }
    listed = '[models."%s"]\ntargets = [{ provider = "cheap", model = "%s" }]\n'
    bench.worker("".join(listed % entry for entry in entries.items()))

    answer = await bench.send(Talk(model=asked))

    assert bench.cheap.calls[-1].body["model"] == sent
    assert answer.json["model"] == asked


async def test_a_tenant_may_use_a_listed_name_that_has_brackets(bench):
    bench.worker('[tenants.default]\nmodels = ["claude-opus-5-6[1m]"]')

    assert (await bench.post(Talk(model="claude-opus-5-6[1m]"))).status == 200
    assert (await bench.post(Talk(model="claude-opus-5-6"))).status == 403


async def test_a_name_that_no_pattern_matches_goes_to_its_vendor(bench):
    bench.worker('[models."claude-*"]\ntargets = [{ provider = "cheap", model = "small" }]')

    assert told(await bench.send(Talk(model="my-claude-4")))[0] == "anthropic"


@pytest.mark.parametrize("dialect", ["chat", "responses"])
async def test_flex_is_tried_first_and_the_standard_tier_takes_over_its_cache(bench, dialect):
    bench.worker(TIERS)
    talk = Talk(dialect, "agent")
    await bench.send(talk)
    full = Reply(status=429, message="Resource Unavailable")
    bench.openai.respond = lambda call: full if "service_tier" in call.body else Reply("Done.")

    await bench.send(talk.use_tool())
    await bench.send(talk.use_tool())

    first, _, second, third = bench.openai.calls
    assert [call.body.get("service_tier") for call in bench.openai.calls] == ["flex", "flex", None, None]
    assert extends(second, first)
    assert first.body["prompt_cache_key"] == second.body["prompt_cache_key"] == third.body["prompt_cache_key"]
    served = [record for record in await bench.records() if record.outcome == "ok"]
    assert served[0].cost_usd == pytest.approx((served[0].tokens.prompt + served[0].tokens.output) / 1e6)
    assert not served[1].miss or served[1].miss.cause != "rerouted"


async def test_a_target_cannot_replace_the_clients_prompt(bench):
    with pytest.raises(ValidationError, match="cannot set messages"):
        bench.worker(routes(targets=['{ provider = "cheap", model = "small", body = { messages = [] } }']))


async def test_a_pool_shares_conversations_and_keeps_each_on_its_key(bench):
    workers = [bench.worker(POOL) for _ in range(2)]
    talks = [Talk(model="agent", system="Shared. " * 800, tag=f"t{number}") for number in range(30)]

    homes = [told(answer)[0] for answer in await asyncio.gather(*map(bench.send, talks))]
    bench.anthropic.respond = lambda _: Reply("Done.", headers={"anthropic-ratelimit-requests-remaining": "0"})
    later = [told(await bench.send(talk.use_tool(), worker=workers[0]))[0] for talk in talks]

    assert min(Counter(homes)[name] for name in ("one", "two")) >= 3
    assert later == homes


async def test_new_conversations_go_where_the_rate_limit_has_room(bench):
    bench.worker(POOL)
    left = {"one": "1000", "two": "9000000"}
    bench.anthropic.respond = lambda call: Reply("Done.", headers={"x-ratelimit-remaining-tokens": left[call.account]})

    homes = [told(await bench.send(Talk(model="agent", tag=f"t{number}")))[0] for number in range(30)]

    assert homes.count("one") <= 1


@pytest.mark.parametrize(
    ("status", "message", "own", "others"),
    [
        (429, "Request too large for the limit on tokens per min.", "anthropic", "anthropic"),
        (429, "Rate limit reached.", "cheap", "anthropic"),
        (529, "Overloaded", "cheap", "cheap"),
    ],
)
async def test_a_failure_moves_only_the_calls_that_it_is_about(bench, status, message, own, others):
    bench.worker(routes())
    bench.anthropic.respond = lambda _: Reply(status=status, message=message)
    await bench.send(Talk(model="agent"), tenant="heavy")
    bench.anthropic.respond = lambda _: Reply("Done.")

    assert told(await bench.send(Talk(model="agent"), tenant="heavy"))[0] == own
    assert told(await bench.send(Talk(model="agent"), tenant="light"))[0] == others


async def test_a_key_goes_in_the_header_that_the_row_names(bench):
    bench.worker(f'auth = "X-Acme-Key"\n[models.agent]\ntargets = [{CHEAP}]')

    await bench.send(Talk(model="agent"))

    headers = bench.cheap.calls[0].headers
    assert (headers["x-acme-key"], headers.get("authorization")) == ("cheap-key", None)


@pytest.mark.parametrize("route", ["/v2/chat/completions", "/v2/chat", "/v2/responses", "/v2/messages"])
def test_the_list_of_models_stands_beside_the_dialects_route(route):
    provider = Provider(base_url="https://acme.example", dialects={"chat": route})

    assert url_of(provider, Outgoing(CHAT, {}, None, "models")) == "https://acme.example/v2/models"
