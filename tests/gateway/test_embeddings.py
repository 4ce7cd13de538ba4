import json
import threading

import openai
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from shared import wire
from tests.fleet import Fleet
from workers import offload

VECTORS = b'{"object":"list","model":"m","data":[{"object":"embedding","index":0,"embedding":[0.30000001192092896]}]'
USAGE = b',"usage":{"prompt_tokens":1200,"total_tokens":1200}}'


class Embedder:
    def __init__(self):
        self.seen = []
        self.replies = {}

    async def answer(self, request):
        name = request.match_info["name"]
        self.seen.append((name, request.headers["authorization"], await request.read()))
        status, body = self.replies.get(name, (200, VECTORS + USAGE))
        return web.Response(status=status, body=body, content_type="application/json")

    def config(self, routing="ordered"):
        providers = "".join(
            f'[providers.{name}]\nbase_url = "{self.url}/{name}/v1"\napi_key = "{name}-key"\n'
            for name in ("dear", "low")
        )
        targets = ", ".join(
            f'{{ provider = "{name}", model = "m", price = {{ input = {price}, output = 0 }} }}'
            for name, price in (("dear", 2), ("low", 1))
        )
        return f'{providers}[models.m]\nrouting = "{routing}"\ntargets = [{targets}]\n'


@pytest.fixture
async def embedder():
    embedder = Embedder()
    app = web.Application()
    app.router.add_post("/{name}/v1/embeddings", embedder.answer)
    async with TestServer(app) as server:
        embedder.url = str(server.make_url("")).rstrip("/")
        yield embedder


async def embed(bench, **fields):
    return await bench.post({"model": "m", "input": "some text " * 40} | fields, "chat", action="embeddings")


async def test_the_official_sdk_gets_its_vectors_through_a_fleet(embedder):
    async with (
        Fleet(embedder.config(), aggregators=0) as fleet,
        openai.AsyncOpenAI(base_url=fleet.url, api_key="dummy") as client,
    ):
        reply = await client.embeddings.create(model="m", input=["naïve"], encoding_format="float")

    [(_, key, body)] = embedder.seen
    assert reply.data[0].embedding == [0.30000001192092896]
    assert key == "Bearer dear-key"
    assert json.loads(body) == {"model": "m", "input": ["naïve"], "encoding_format": "float"}


async def test_least_cost_takes_the_cheaper_target_and_meters_its_tokens(bench, embedder):
    bench.worker(embedder.config("least-cost"))

    answer = await embed(bench)

    record = await bench.last()
    assert answer.body == VECTORS + USAGE
    assert (record.provider, record.tokens.input, record.cost_usd) == ("low", 1200, pytest.approx(0.0012))


@pytest.mark.parametrize("reply", [(503, b"{}"), (200, b"{}"), (200, b"<html>")])
async def test_a_target_that_gives_no_vectors_fails_over(bench, embedder, reply):
    bench.worker(embedder.config())
    embedder.replies["dear"] = reply

    answer = await embed(bench)

    assert (answer.status, answer.headers["x-kedge-route"]) == (200, "failover")
    assert [record.outcome for record in await bench.records()] == ["failed", "ok"]


async def test_a_reply_without_usage_is_estimated(bench, embedder):
    bench.worker(embedder.config())
    embedder.replies["dear"] = (200, VECTORS + b"}")

    await embed(bench, input=[[1, 2, 3], [4, 5]])

    record = await bench.last()
    assert (record.tokens.input, record.usage_is_estimated) == (5, True)


async def test_embeddings_spend_a_budget_and_stop_at_its_end(bench, embedder):
    bench.worker(embedder.config() + "[tenants.default]\nbudget_usd = 0.0025")

    assert [(await embed(bench)).status for _ in range(2)] == [200, 429]
    assert len(embedder.seen) == 1


@pytest.mark.parametrize(("fields", "named"), [({"input": None}, "input"), ({"model": 5}, "model")])
async def test_a_request_that_lacks_a_field_is_told_which(bench, fields, named):
    answer = await embed(bench, **fields)

    assert answer.status == 400
    assert answer.json["error"]["message"].startswith(named)


@pytest.mark.parametrize("model", ["m\ud83d", "m" * 257])
async def test_a_name_that_no_record_could_hold_is_refused(bench, embedder, model):
    bench.worker(embedder.config().replace("[models.m]", '[models."m*"]'))

    answer = await embed(bench, model=model)

    assert answer.status == 400
    assert not embedder.seen


async def test_a_large_request_is_read_beside_the_event_loop(bench, embedder, monkeypatch):
    threads = set()
    scan = wire.scan
    monkeypatch.setattr(wire, "scan", lambda *given: threads.add(threading.current_thread()) or scan(*given))
    bench.worker(embedder.config())

    answer = await embed(bench, input="x" * offload.LIGHT_BYTES)

    assert answer.status == 200
    assert threads and threading.main_thread() not in threads


async def test_a_provider_that_has_no_embeddings_says_so(bench):
    bench.worker('[models.m]\ntargets = [{ provider = "anthropic", model = "claude-sonnet-4-6" }]')

    assert "it has no embeddings" in (await embed(bench)).json["error"]["message"]
