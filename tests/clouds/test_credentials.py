"""Credentials come from the clouds' own libraries, once, off the event loop, and their rotation goes unnoticed."""

import asyncio
import threading

import pytest

from tests.clouds.conftest import MODELS, ask
from tests.clouds.servers import KEY
from tests.gateway.conftest import DEAR
from tests.gateway.talk import Talk
from workers.transports import credentials
from workers.transports.credentials import Credential, Lease, NoCredential, Outage

FIRST = {
    "bedrock": "FIRST",
    "vertex": "google-0",
    "foundry": "https://ai.azure.com/1",
    "azure": "https://cognitiveservices.azure.com/1",
}


@pytest.mark.parametrize("name", MODELS)
async def test_calls_share_one_credential_and_a_new_one_keeps_their_cache(bench, clouds, name):
    bench.worker(clouds.config(name))
    talks = [Talk(model="m").use_tool() for _ in range(4)]

    await asyncio.gather(*map(bench.send, talks))
    assert all(FIRST[name] in arrival.headers["authorization"] for arrival in clouds[name].seen)
    clouds[name].revoked.add(FIRST[name])
    clouds.give_aws_key("SECOND")
    await asyncio.gather(*(bench.send(talk.use_tool()) for talk in talks))

    assert len({arrival.headers["authorization"].split("/2")[0] for arrival in clouds[name].seen[4:]}) == 1
    assert all(record.miss is None and record.tokens.cache_read for record in (await bench.records())[4:])


@pytest.mark.parametrize(
    ("name", "variable", "header"),
    [
        ("bedrock", "AWS_BEARER_TOKEN_BEDROCK", "authorization"),
        ("foundry", "ANTHROPIC_FOUNDRY_API_KEY", "x-api-key"),
        ("azure", "AZURE_OPENAI_API_KEY", "api-key"),
    ],
)
async def test_a_key_is_read_from_the_clouds_usual_variable(bench, clouds, monkeypatch, name, variable, header):
    monkeypatch.setenv(variable, KEY)
    bench.worker(clouds.config(name))

    await bench.send(ask())

    assert clouds[name].seen[0].headers[header].endswith(KEY)


async def test_a_profile_outranks_the_usual_variable_and_awss_headers_are_signed(bench, clouds, monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", KEY)
    clouds.give_aws_key("WORK", profile="work")
    bench.worker(clouds.config("bedrock", 'profile = "work"\nheaders = { X-Amzn-Bedrock-Trace = "ENABLED" }'))

    await bench.send(ask())

    signature = clouds.bedrock.seen[0].headers["authorization"]
    assert "Credential=WORK/" in signature and "x-amzn-bedrock-trace" in signature


def spoil(clouds, how):
    if how == "expired":
        clouds.bedrock.revoked.add("FIRST")
    if how == "wrong":
        clouds.give_aws_key("FIRST", secret="another")
    clouds.vertex.grant_error = "Secret details."


@pytest.mark.parametrize(
    ("name", "keys", "how"),
    [
        ("bedrock", "", "expired"),
        ("bedrock", "", "wrong"),
        ("bedrock", 'api_key = "old"', ""),
        ("vertex", "", ""),
        ("azure", 'api_key = "old"', ""),
    ],
)
async def test_a_bad_credential_fails_over_or_is_a_401_that_tells_no_secret(bench, clouds, name, keys, how):
    spoil(clouds, how)

    alone = await bench.post(ask(), worker=bench.worker(clouds.config(name, keys)))
    await bench.send(ask(), worker=bench.worker(clouds.config(name, keys).replace("}]", f"}}, {DEAR}]")))

    assert (alone.status, alone.json["error"]["type"]) == (401, "authentication_error")
    assert b"dummy-session" not in alone.body and b"Secret" not in alone.body
    assert len(bench.anthropic.calls) == 1


class Issuer:
    """Gives leases of an hour, each once its gate is opened."""

    def __init__(self):
        self.now = 0.0
        self.gate = threading.Semaphore(0)
        self.fetches = 0
        self.fault = None
        self.credential = Credential("cloud", lambda: self._fetch, lambda: self.now)

    def _fetch(self):
        self.fetches += 1
        assert self.gate.acquire(timeout=5)  # On the event loop, this would wait for itself.
        if self.fault:
            raise self.fault
        return Lease.of_token("token", self.now + 3600)

    async def lease(self):
        self.gate.release()
        return await self.credential.lease()

    async def finish(self):
        self.gate.release()
        await self.credential._fetching


async def test_one_fetch_serves_every_waiting_call_even_if_the_first_has_left():
    issuer = Issuer()
    first, *others = [asyncio.create_task(issuer.credential.lease()) for _ in range(20)]
    await asyncio.sleep(0.01)

    first.cancel()
    issuer.gate.release()

    assert len(set(await asyncio.gather(*others))) == issuer.fetches == 1


async def test_a_token_is_renewed_before_its_end_while_calls_go_on():
    issuer = Issuer()
    old = await issuer.lease()
    issuer.now = 3500

    assert await issuer.credential.lease() is old
    await issuer.finish()

    assert (await issuer.credential.lease()).expires_at == 7100


async def test_a_failed_renewal_costs_nothing_until_the_token_ends_and_then_mends():
    issuer = Issuer()
    old = await issuer.lease()
    issuer.fault = ValueError()
    issuer.now = 3588
    await issuer.credential.lease()
    await issuer.finish()

    assert await issuer.credential.lease() is old
    issuer.now = 3591
    with pytest.raises(NoCredential):
        await issuer.credential.lease()
    assert issuer.fetches == 2
    issuer.fault = None
    issuer.now = 3600
    assert await issuer.lease() is not old


async def test_a_cloud_that_refuses_every_token_causes_no_storm_of_fetches():
    issuer = Issuer()

    assert issuer.credential.reject(await issuer.lease())
    assert not issuer.credential.reject(await issuer.lease())


async def test_a_call_does_not_wait_for_ever_on_a_fetch(monkeypatch):
    monkeypatch.setattr(credentials, "WAIT_SECONDS", 0.01)
    issuer = Issuer()

    with pytest.raises(Outage):
        await issuer.credential.lease()
    await issuer.finish()
