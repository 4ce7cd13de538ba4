import aiohttp
import pytest

from tests.gateway.talk import Talk

PATHS = {"messages": "/messages", "chat": "/chat/completions", "responses": "/responses"}


@pytest.fixture
async def http(fleet, provider):
    async with aiohttp.ClientSession(fleet.url, headers={"authorization": "Bearer dummy"}) as session:
        yield session


@pytest.mark.parametrize("prefix", ["", "/v1/v1"])
@pytest.mark.parametrize("dialect", PATHS)
async def test_a_base_url_works_with_or_without_v1(http, provider, dialect, prefix):
    reply = await http.post(prefix + PATHS[dialect], json=Talk(dialect).body())

    assert reply.status == 200
    assert provider.calls[-1].dialect == dialect


async def test_batches_need_no_v1_and_an_unknown_path_is_still_not_served(http):
    assert (await (await http.get("/messages/batches")).json())["data"] == []
    assert (await http.get("/files")).status == 200
    assert (await http.post("/fine_tuning/jobs", json={})).status == 404
