"""A team's fleet, with a collector and a webhook beside it."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from shared.server.access import key_hash, new_key
from tests.fleet import SIMULATED, Fleet
from tests.trust.client import Client, question

KEYS = {name: new_key() for name in ("root", "crew", "capped")}
CONFIG = f"""
telemetry.otlp_endpoint = "LISTENER"
alerts.webhook_url = "LISTENER/hook/planted-webhook-secret"
batches.concurrency = 1
{SIMULATED}
[providers.ordinary]
preset = "anthropic"
base_url = "PROVIDER"
api_key = "sk-planted"
batch = "fleet"

[models]  # A tenth of a cent for each output token.
priced.targets = [{{ provider = "ordinary", model = "simulated", price = {{ input = 0, output = 1000 }} }}]
shipped.targets = [{{ provider = "anthropic", model = "simulated", price = {{ input = 0, output = 1000 }} }}]
reader.targets = [{{ provider = "ordinary", model = "pages", price = {{ input = 1, cache_write = 1, output = 0 }} }}]
gpt-reader.targets = [{{ provider = "openai", model = "simulated", price = {{ input = 1, output = 0 }} }}]

[tenants]
root = {{ keys = ["{key_hash(KEYS["root"])}"], admin = true }}
crew = {{ keys = ["{key_hash(KEYS["crew"])}"] }}
capped = {{ keys = ["{key_hash(KEYS["capped"])}"], budget_usd = 100, budget_period = "day" }}
"""


class Listener(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.exports, self.alerts = [], []
        self.alerts_to_refuse = 0


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, status = self.rfile.read(int(self.headers["content-length"])), 200
        if self.path == "/v1/traces":
            self.server.exports.append(body)
        elif self.server.alerts_to_refuse:
            self.server.alerts_to_refuse -= 1
            status = 500
        else:
            self.server.alerts.append(json.loads(body))
        self.send_response(status)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


class Admin(Client):
    async def send(self, method, path, body=None, *, key=None, url=None):
        data = body if isinstance(body, bytes | None) else json.dumps(body)
        response = await self.session.request(
            method, (url or self.url) + path, data=data, headers=self._headers(key, {})
        )
        return await self.finish("chat", response)

    async def json(self, path, **options):
        return (await self.get(path, **options)).payloads[0]

    async def make(self, **terms):
        made = await self.send("POST", "/v1/keys", {"tenant": "crew", "name": "test"} | terms)
        assert made.status == 201, made.body
        return made.payloads[0]

    async def ask(self, key, model="priced", **options):
        return await self.call("messages", question("messages", model=model), key=key, **options)


@pytest.fixture(scope="package")
def listener():
    with Listener() as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="package")
def fleet(listener):
    config = CONFIG.replace("LISTENER", listener.url)
    with Fleet(config, edges=2, workers=2, aggregators=0, env={"OTEL_BSP_SCHEDULE_DELAY": "50"}) as running:
        yield running


@pytest.fixture
async def admin(fleet, provider):
    async with Admin(fleet.url, KEYS["root"]) as client:
        yield client
