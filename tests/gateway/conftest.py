"""A worker's gateway in the test's own process, on real Redis and simulated providers, with a clock to turn."""

import contextlib
import json
import tomllib
import uuid

import msgspec
import pytest

from kedge.simulator import Model
from kedge.simulator.server import Simulator
from shared import sse
from shared.config.settings import Config
from shared.queue.protocol import Envelope
from shared.redis import keys
from shared.redis.store import Store
from shared.usage.record import STREAM_FIELD, Record
from tests.gateway.talk import Talk
from workers.assembly import build_gateway
from workers.sink import Collected
from workers.spending.meter import Meter

PROVIDERS = """
[providers.anthropic]
base_url = "ANTHROPIC"
[providers.openai]
base_url = "OPENAI/v1"
[providers.cheap]
preset = "fireworks"
base_url = "CHEAP/v1"
api_key = "cheap-key"
"""
CHEAP = '{ provider = "cheap", model = "small", price = { input = 0.9, cache_read = 0.45, output = 0.9 } }'
DEAR = '{ provider = "anthropic", model = "claude-sonnet-4-6" }'


class Answer(Collected):
    @property
    def json(self):
        return json.loads(self.body)

    @property
    def events(self):
        return [json.loads(event.data) for event in sse.Reader().feed(bytes(self.body)) if event != sse.DONE]


class Bench:
    def __init__(self, stack, redis_url):
        self._stack, self.store = stack, Store(redis_url)
        self.now = 1_798_000_000.0
        self.workers = []
        stack.push_async_callback(self.store.close)

    async def start(self):
        models = {"anthropic": Model(binds_thinking=True), "openai": Model("automatic"), "cheap": Model("automatic")}
        for name, model in models.items():
            simulator = await self._stack.enter_async_context(Simulator(model))
            simulator.clock = lambda: self.now
            setattr(self, name, simulator)

    def worker(self, config=""):
        """Start one more, with settings of its own. Calls go to the latest unless they name another."""
        text = PROVIDERS + config
        for name in ("anthropic", "openai", "cheap"):
            text = text.replace(f'"{name.upper()}', f'"{getattr(self, name).url}')
        settings = Config.model_validate(tomllib.loads(text))
        self.workers.append(build_gateway(settings, self.store, Meter(self.store), clock=lambda: self.now))
        self._stack.push_async_callback(self.workers[-1].close)
        return self.workers[-1]

    async def post(self, body, dialect="messages", *, worker=None, headers=None, action="", tenant="default"):
        if isinstance(body, Talk):
            body, dialect = body.body(), body.dialect
        headers = {"x-api-key": "caller-key"} | (headers or {})
        envelope, answer = Envelope(uuid.uuid4().hex, tenant, dialect, action, "", headers), Answer()
        worker = worker or (self.workers[-1] if self.workers else self.worker())
        await worker.answer(envelope, body if isinstance(body, bytes) else json.dumps(body).encode(), answer)
        return answer

    async def send(self, *arguments, **options):
        answer = await self.post(*arguments, **options)
        assert answer.status == 200, answer.body
        return answer

    async def wait(self, seconds):
        """Turn the clock, and let each worker send the pings that fall due."""
        end = self.now + seconds
        while (due := min((w.sender.keep_warm.next_due() or end for w in self.workers), default=end)) < end:
            self.now = max(self.now, due)
            for worker in self.workers:
                for ping in list(worker.sender.keep_warm.renew_due()):
                    await ping
        self.now = end

    async def records(self):
        await self.store.ask("PING")
        entries = await self.store.client.xrange(keys.USAGE)
        return [msgspec.msgpack.decode(fields[STREAM_FIELD], type=Record) for _, fields in entries]

    async def last(self):
        return (await self.records())[-1]


@pytest.fixture
async def bench(redis_url):
    async with contextlib.AsyncExitStack() as stack:
        bench = Bench(stack, redis_url)
        await bench.start()
        yield bench
