"""The config of a cloud: its address, its prices, and what `kedge check` says of it."""

import asyncio
import json
import subprocess
import sys
import time
import tomllib

import pytest
from pydantic import ValidationError

from shared.config import clouds as cloud_facts
from shared.config.settings import Config
from shared.dialects import MESSAGES
from shared.queue.protocol import Envelope
from tests.clouds.conftest import MODELS, ask
from tests.commands.test_replay import request
from tests.operate.test_cli import kedge, refusal
from workers.pipeline.history.request import Request
from workers.targets.catalog import Catalog
from workers.transports.http import HttpClient
from workers.transports.switch import Switch

VERTEX = 'preset = "vertex", project = "team", region = '
BEDROCK = 'preset = "bedrock", region = "us-west-2"'
AZURE = 'preset = "azure", resource = "team"'
FOUNDRY = 'preset = "foundry", resource = "team"'
ARN = "arn:aws:bedrock:us-west-2:000000000000:"


def target(provider, model="any", more="", **fields):
    text = f'providers.p = {{ {provider} }}\nmodels.m.targets = [{{ provider = "p", model = "{model}" {more} }}]'
    config = Config.model_validate(tomllib.loads(text))
    catalog = Catalog(config, Switch(HttpClient(config.limits)), time.time)
    envelope = Envelope("id", "default", "messages", "", "", {})
    return catalog.targets(envelope, Request.of(MESSAGES, {"model": "m"} | fields))[0]


@pytest.mark.parametrize(
    ("provider", "url"),
    [
        (BEDROCK, "https://bedrock-runtime.us-west-2.amazonaws.com"),
        (VERTEX + '"global"', "https://aiplatform.googleapis.com/v1"),
        (VERTEX + '"eu"', "https://aiplatform.eu.rep.googleapis.com/v1"),
        (VERTEX + '"us-east5"', "https://us-east5-aiplatform.googleapis.com/v1"),
        (VERTEX + '"eu", base_url = "https://own.invalid/v1/"', "https://own.invalid/v1"),
        (FOUNDRY, "https://team.services.ai.azure.com/anthropic"),
        (FOUNDRY + ', base_url = "https://own.invalid/anthropic/v1/messages"', "https://own.invalid/anthropic"),
        (AZURE, "https://team.openai.azure.com/openai/v1"),
        (
            AZURE + ', base_url = "https://own.invalid/openai/deployments/a?api-version=1"',
            "https://own.invalid/openai/v1",
        ),
        (AZURE + ', base_url = "https://openai/proxy/"', "https://openai/proxy/openai/v1"),
    ],
)
def test_each_cloud_is_found_from_its_keys_or_from_a_pasted_endpoint(provider, url):
    assert target(provider).provider.base_url == url


@pytest.mark.parametrize(
    ("provider", "key"),
    [
        ('preset = "bedrock"', "region"),
        ('preset = "bedrock", region = "evil.invalid/"', "region"),
        ('preset = "vertex", region = "global"', "project"),
        ('preset = "azure"', "resource"),
        ('preset = "azure", resource = "https://team.openai.azure.com"', "resource"),
        ('preset = "azure", base_url = "team.openai.azure.com"', "base_url"),
        ('preset = "anthropic", region = "eu"', "region"),
        (BEDROCK + ', project = "team"', "project"),
        (BEDROCK + ', batch = "provider"', "batch"),
    ],
)
def test_a_missing_or_misplaced_key_is_named(provider, key):
    with pytest.raises(ValidationError, match=f"providers.p.{key}"):
        target(provider)


@pytest.mark.parametrize(
    ("provider", "model", "more", "dollars"),
    [
        (BEDROCK, "global.anthropic.claude-sonnet-4-6", "", 3),
        (BEDROCK, "eu.anthropic.claude-sonnet-4-5-20250929-v1:0", "", 3.3),
        (BEDROCK, "us.anthropic.claude-sonnet-4-20250514-v1:0", "", 3),
        (BEDROCK, "us.anthropic.claude-opus-4-6-v1", "", 5.5),
        (BEDROCK, "us.anthropic.claude-opus-5-6", "", 4.4),
        (BEDROCK, ARN + "inference-profile/global.anthropic.claude-sonnet-4-6", "", 3),
        (BEDROCK, ARN + "application-inference-profile/abc", ', stands_for = "claude-sonnet-4-6"', 3.3),
        (BEDROCK, ARN + "application-inference-profile/abc", ', stands_for = "global.anthropic.claude-sonnet-4-6"', 3),
        (BEDROCK, "us.anthropic.claude-sonnet-4-6", ", price = { input = 2, output = 9 }", 2),
        (VERTEX + '"global"', "claude-sonnet-4-5@20250929", "", 3),
        (VERTEX + '"us-east5"', "claude-sonnet-4-5@20250929", "", 3.3),
        (VERTEX + '"us-east5"', "claude-opus-4-1@20250805", "", 15),
        (FOUNDRY, "prod", ', stands_for = "claude-sonnet-4-6"', 3),
        (FOUNDRY + ', region = "us"', "claude-sonnet-4-6", "", 3.3),
        (AZURE, "gpt-4o-old", ', stands_for = "gpt-4.1"', 2),
    ],
)
def test_a_price_follows_the_clouds_id_and_region(provider, model, more, dollars):
    priced = target(provider, model, more)

    assert priced.rates(1000).input * 1e6 == pytest.approx(dollars) and not priced.price_is_estimated


def test_a_new_model_is_estimated_and_an_unnamed_one_has_no_price():
    assert target(BEDROCK, "us.anthropic.claude-sonnet-9-v1:0").price_is_estimated
    assert target(AZURE, "gpt-9-mini").price_is_estimated
    assert target(BEDROCK, ARN + "application-inference-profile/abc").rates(1000) is None


def test_fast_mode_is_not_charged_where_it_is_left_out():
    model = "claude-opus-5-5"

    assert target('preset = "anthropic"', model, speed="fast").tiers != target('preset = "anthropic"', model).tiers
    assert target(VERTEX + '"global"', model, speed="fast").tiers == target('preset = "anthropic"', model).tiers


def test_a_rotated_key_keeps_its_account_and_a_region_has_its_own():
    assert target(AZURE + ', api_key = "one"').id == target(AZURE + ', api_key = "two"').id
    private = ', base_url = "https://own.invalid"'
    assert target(VERTEX + '"us"' + private).id != target(VERTEX + '"eu"' + private).id


def written(home, text):
    (home / "kedge.toml").write_text(text)
    return home / "kedge.toml"


async def test_check_passes_once_each_cloud_gives_a_credential(clouds, home):
    path = written(home, "".join(map(clouds.provider, MODELS)))

    result = await asyncio.to_thread(kedge, "check", "--config", path)

    assert result.stdout.startswith("No fault found.") and clouds.vertex.tokens
    assert not any(cloud.seen or cloud.refused for cloud in clouds.values())


async def test_a_token_service_that_is_down_stops_no_worker_and_gives_a_503(bench, clouds, home):
    clouds.vertex.is_down = True
    bench.worker(clouds.config("vertex"))

    checked = await asyncio.to_thread(kedge, "check", "--config", written(home, clouds.config("vertex")))
    answer = await bench.post(ask())

    assert checked.exit_code == 0 and "providers.vertex cannot be checked" in checked.stderr
    assert (answer.status, answer.json["error"]["type"]) == (503, "api_error")


@pytest.mark.parametrize("name", MODELS)
async def test_a_replay_simulates_a_cloud_and_leaves_it_alone(clouds, home, name):
    calls = home / "calls.jsonl"
    calls.write_text("".join(json.dumps(request(turns, "m")) + "\n" for turns in (1, 2, 3)))
    config = written(home, clouds.config(name))

    result = await asyncio.to_thread(kedge, "replay", calls, "--quick", "--json", "--config", config)

    bill = json.loads(result.stdout[result.stdout.index("{\n") :])["bills"]["with"]  # Log lines come first here.
    assert bill["cache_read"] > 0 and bill["cost_usd"] > 0
    assert not (clouds[name].seen or clouds[name].refused or clouds.vertex.tokens or (home / "entra.log").exists())


@pytest.mark.parametrize("command", [["check"], ["worker", "--redis", "unix:///nowhere"]])
@pytest.mark.parametrize(
    ("provider", "advice"),
    [(BEDROCK, "AWS_BEARER_TOKEN_BEDROCK"), (VERTEX + '"eu"', "GOOGLE_APPLICATION_CREDENTIALS"), (AZURE, "az login")],
)
def test_a_missing_credential_is_named(home, command, provider, advice):
    said = refusal(*command, "--config", written(home, f"providers.p = {{ {provider} }}"))

    assert "providers.p has no credential" in said and advice in said


@pytest.mark.parametrize(
    ("provider", "extra"),
    [
        (BEDROCK + ', api_key = "key"', "aws"),
        (VERTEX + '"eu"', "gcp"),
        (FOUNDRY, "azure"),
        (AZURE + ', api_key = "key"', None),
    ],
)
def test_a_missing_extra_is_named(home, monkeypatch, provider, extra):
    monkeypatch.setattr(cloud_facts, "distributions", lambda name: [])

    result = kedge("check", "--config", written(home, f"providers.p = {{ {provider} }}"))

    assert f"kedge-gateway[{extra}]" in result.stderr if extra else result.exit_code == 0


def test_no_role_imports_a_clouds_library_unless_it_is_configured():
    script = """
import asyncio, sys, edge.app, kedge.processes.roles, workers.aggregator, workers.worker
from kedge.processes.check import check_credentials
from shared.config.settings import load
from shared.redis.store import Store
from workers.assembly import build_gateway
from workers.spending.meter import Meter
config = load(None, needs_provider_keys=True)
check_credentials(config)
async def build():
    store = Store("unix:///nowhere")
    build_gateway(config, store, Meter(store))
asyncio.run(build())
print(*sys.modules)
"""

    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    assert "workers.transports.bedrock" in loaded
    assert not [name for name in loaded if name.startswith(("boto", "google.auth", "azure", "msal"))]
