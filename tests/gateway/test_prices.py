import tomllib

import pytest

from shared.config.settings import Config
from shared.dialects import CHAT, MESSAGES
from shared.queue.protocol import Envelope
from shared.usage.record import Tokens
from tests.gateway.talk import Talk
from workers.pipeline.history.request import Request
from workers.targets.catalog import Catalog
from workers.transports.keyed import KeyTransport

LOCAL = '[providers.local]\nbase_url = "http://127.0.0.1:9/v1"\n'


def targets(model, config="", *, in_batch=False):
    dialect = MESSAGES if "claude" in model else CHAT
    catalog = Catalog(Config.model_validate(tomllib.loads(config)), KeyTransport(None), lambda: 1_798_000_000)
    envelope = Envelope("id", "default", dialect.name)
    return catalog.targets(envelope, Request.of(dialect, {"model": model}), in_batch=in_batch)


def per_million(target):
    return [round(rate * 1e6, 6) for rate in target.rates(1000)]


@pytest.mark.parametrize(
    ("model", "rates"),
    [
        ("claude-opus-5-6", [4, 0.2, 5, 8, 20]),
        ("claude-sonnet-5-6", [2, 0.1, 2.5, 4, 10]),
        ("claude-sonnet-5-6-20261101", [2, 0.1, 2.5, 4, 10]),
        ("claude-sonnet-4-6", [3, 0.3, 3.75, 6, 15]),
    ],
)
def test_a_current_model_has_its_own_price(model, rates):
    [target] = targets(model)
    [batched] = targets(model, in_batch=True)

    assert per_million(target) == rates
    assert per_million(batched) == [rate / 2 for rate in rates]
    assert not target.price_is_estimated


@pytest.mark.parametrize(
    ("model", "latest"),
    [
        ("claude-sonnet-9-1", "claude-sonnet-5-6"),
        ("claude-opus-7-20270301", "claude-opus-5-6"),
        ("claude-haiku-6", "claude-haiku-5-5"),
        ("claude-mythos-5-1", "claude-mythos-5-2"),
        ("gpt-9.4-astra", "gpt-6.3-astra"),
    ],
)
def test_a_model_that_no_list_has_is_estimated_by_the_latest_of_its_family(model, latest):
    [target] = targets(model)

    assert target.tiers == targets(latest)[0].tiers != ()
    assert target.price_is_estimated
    assert target.window is None


@pytest.mark.parametrize("model", ["claude-limerick-2", "house-model", "gpt-9-nova"])
def test_a_model_with_no_family_has_an_unknown_cost(model):
    assert targets(model)[0].cost(Tokens(input=1000)) is None


async def test_an_estimate_is_recorded_as_one_and_counts_against_a_budget(bench):
    bench.worker("[tenants.default]\nbudget_usd = 100")

    await bench.send(Talk(model="claude-sonnet-9-1"))

    record = await bench.last()
    assert record.price_is_estimated
    assert record.cost_usd > 0


def test_the_prices_table_needs_no_model_entry_and_a_providers_own_entry_wins():
    config = f"""{LOCAL}
        [prices]
        "claude-*" = {{ input = 7, output = 70 }}
        "claude-sonnet-4-6" = {{ input = 1, output = 10 }}
        "local/*" = {{ input = 0.5, output = 0.5 }}
        [models.claude-here]
        targets = [{{ provider = "local", model = "claude-sonnet-4-6" }}]
    """

    assert per_million(targets("claude-sonnet-4-6", config)[0]) == [1, 0.1, 1.25, 2, 10]
    assert per_million(targets("claude-limerick-2", config)[0]) == [7, 0.7, 8.75, 14, 70]
    assert per_million(targets("claude-here", config)[0]) == [0.5, 0.5, 0.5, 1, 0.5]
    assert not targets("claude-sonnet-9-1", config)[0].price_is_estimated


@pytest.mark.parametrize(
    ("model", "rates"),
    [("claude-opus-5-6", [10, 0.5, 12.5, 20, 50]), ("gpt-6.3-astra", [10, 0.5, 12.5, 25, 50])],
)
def test_a_missing_cache_price_follows_the_models_own_multipliers(model, rates):
    assert per_million(targets(model, '[prices."*"]\ninput = 10\noutput = 50')[0]) == rates


def test_tokens_of_another_model_in_a_reply_cost_that_models_price():
    [target] = targets("claude-sonnet-5-6")

    assert target.cost_as("claude-opus-5-6", Tokens(output=1_000_000)) == pytest.approx(20)


def test_a_flex_target_has_the_published_flex_price_and_stays_out_of_a_providers_batch():
    config = """[models.cheap]
        targets = [
          { provider = "openai", model = "gpt-5.6-terra", body = { service_tier = "flex" } },
          { provider = "openai", model = "gpt-5.6-terra" },
        ]
    """

    flex, standard = targets("cheap", config)

    assert per_million(flex) == [rate / 2 for rate in per_million(standard)]
    assert [target.body for target in targets("cheap", config, in_batch=True)] == [{}]
