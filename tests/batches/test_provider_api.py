"""A provider's batch API, whose key many tenants share."""

import contextlib
import threading
import time
from datetime import UTC, datetime

import pytest

from kedge.simulator.server import Simulator
from shared import wire
from shared.config.settings import Config
from shared.dialects import CHAT, MESSAGES
from shared.queue.protocol import Envelope
from tests.batches.provider_apis import Batch, BatchAPIs
from workers.batches.provider_api import Anthropic, OpenAI
from workers.pipeline.history.request import Request
from workers.targets.catalog import Catalog
from workers.transports.http import HttpClient
from workers.transports.switch import Switch

pytestmark = pytest.mark.parametrize("dialect", [MESSAGES, CHAT], ids=["anthropic", "openai"])


@contextlib.asynccontextmanager
async def connected(dialect):
    """Kedge's end, and the provider's."""
    simulator = Simulator()
    remote = BatchAPIs(simulator)
    async with simulator:
        urls = {"anthropic": simulator.url, "openai": f"{simulator.url}/v1"}
        config = Config(providers={name: {"base_url": url, "api_key": "key"} for name, url in urls.items()})
        transport = Switch(HttpClient(config.limits))
        asked = Envelope("id", "bob", dialect.name), Request.of(dialect, {"model": "m"})
        [target] = Catalog(config, transport, time.time).targets(*asked)
        kind = Anthropic if dialect is MESSAGES else OpenAI
        yield kind(transport, "bob", target, dialect, {}), remote
        await transport.close()


async def test_a_shipment_is_found_behind_many_later_batches_and_older_pages_are_not_read(dialect):
    sent = time.time() - 600
    made = [(f"old{n}", -3600, 1) for n in range(300)] + [("ours", 0, 2)] + [(f"new{n}", 5, 1) for n in range(1150)]
    async with connected(dialect) as (api, remote):
        for name, delay, size in made:
            requests = {str(number): {} for number in range(size)}
            created = datetime.fromtimestamp(sent + delay, UTC)
            remote.batches[name] = Batch(name, dialect.name, requests, {}, {"kedge": name}, created)

        found = await api.search("ours", 2, sent)

    assert (found, remote.pages) == (["ours"], 12)


async def test_a_large_result_is_parsed_off_the_event_loop(dialect, monkeypatch):
    threads = []
    loads = wire.loads
    reply = {"text": "word " * 100_000}
    async with connected(dialect) as (api, remote):
        remote.batches["ours"] = Batch("ours", dialect.name, {"item": {}}, {}, answers={"item": (200, reply)})
        state = await api.state("ours")
        monkeypatch.setattr(wire, "loads", lambda text: threads.append(threading.current_thread()) or loads(text))

        [answer] = [answer async for answer in api.results(state, ["item"])]

    assert (answer.name, answer.kind, answer.status, loads(answer.body)) == ("item", "succeeded", 200, reply)
    assert threads and threading.main_thread() not in threads
