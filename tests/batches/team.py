"""A gateway with tenants, its simulated provider, and the official SDKs as its clients."""

import asyncio
import contextlib
import json

import aiohttp
import anthropic
import openai

from shared.server.access import key_hash
from tests.batches.provider_apis import BatchAPIs

PRICE = "price = { input = 10, output = 10 }"
TENANTS = {
    "main": "",
    "other": "",
    "paged": "",
    "metered": "",
    "narrow": 'models = ["fleet"]',
    "slow": "requests_per_minute = 600",
    "once": "requests_per_minute = 1",
    "thrifty": "budget_usd = 0.01",
    "frugal": "budget_usd = 0.01",
}
CONFIG = f"""
batches = {{ concurrency = 8, warm_first_usd = 0.2 }}

[providers]
anthropic.base_url = "PROVIDER"
openai.base_url = "PROVIDER/v1"
ordinary = {{ preset = "anthropic", base_url = "PROVIDER", api_key = "configured", batch = "fleet" }}

[models]
fleet.targets = [{{ provider = "ordinary", model = "claude-sonnet-4-6", {PRICE} }}]
claude.targets = [{{ provider = "anthropic", model = "claude-sonnet-4-6", {PRICE} }}]
gpt.targets = [{{ provider = "openai", model = "gpt-4.1", {PRICE} }}]
""" + "".join(f'[tenants.{name}]\nkeys = ["{key_hash("kedge_" + name)}"]\n{rest}\n' for name, rest in TENANTS.items())
PROVIDER_KEY = "sk-planted-caller-key"
CHAT = "/v1/chat/completions"


def ask(model, text, **more):
    return {"model": model, "max_tokens": 50, "messages": [{"role": "user", "content": text}]} | more


def requests(model, count, **more):
    return [{"custom_id": f"r{n}", "params": ask(model, f"Case {n}.", **more)} for n in range(count)]


def openai_lines(bodies, url=CHAT):
    lines = ({"custom_id": f"r{n}", "method": "POST", "url": url, "body": body} for n, body in enumerate(bodies))
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


async def until(condition, seconds=30):
    async with asyncio.timeout(seconds):
        while not (result := await value if asyncio.iscoroutine(value := condition()) else value):
            await asyncio.sleep(0.02)
    return result


class Team:
    def __init__(self, fleet):
        self.fleet, self.provider, self._open = fleet, fleet.provider(), contextlib.AsyncExitStack()
        self.remote = BatchAPIs(self.provider)

    async def __aenter__(self):
        await self._open.enter_async_context(self.provider)
        self.http = await self._open.enter_async_context(aiohttp.ClientSession(self.fleet.url))
        settings = {"api_key": PROVIDER_KEY, "max_retries": 0}
        self._anthropic = anthropic.AsyncAnthropic(base_url=self.fleet.url, **settings)
        self._openai = openai.AsyncOpenAI(base_url=self.fleet.url + "/v1", **settings)
        self._open.push_async_callback(self._anthropic.close)
        self._open.push_async_callback(self._openai.close)
        return self

    async def __aexit__(self, *_):
        await self._open.aclose()

    def anthropic(self, tenant="main"):
        return self._anthropic.with_options(default_headers={"x-kedge-key": f"kedge_{tenant}"})

    def openai(self, tenant="main"):
        return self._openai.with_options(default_headers={"x-kedge-key": f"kedge_{tenant}"})

    def batches(self, tenant="main"):
        return self.anthropic(tenant).messages.batches

    async def ended(self, batch, tenant="main"):
        """The batch at its end, and each item's only result by its custom id."""

        async def state():
            return now if (now := await self.batches(tenant).retrieve(batch.id)).ended_at else None

        batch = await until(state)
        lines = [line async for line in await self.batches(tenant).results(batch.id)]
        assert len({line.custom_id for line in lines}) == len(lines) == batch.kedge["total"]
        return batch, {line.custom_id: line.result for line in lines}

    async def run(self, entries, tenant="main"):
        return await self.ended(await self.batches(tenant).create(requests=entries), tenant)

    async def submit_file(self, content, endpoint=CHAT, **more):
        file = await self.openai().files.create(file=("in.jsonl", content), purpose="batch")
        order = {"input_file_id": file.id, "endpoint": endpoint, "completion_window": "24h"}
        return await self.openai().batches.create(**order, **more)

    async def file_ended(self, batch):
        async def state():
            return now if (now := await self.openai().batches.retrieve(batch.id)).kedge["ended"] else None

        batch, lines = await until(state), []
        for name in filter(None, (batch.output_file_id, batch.error_file_id)):
            lines += map(json.loads, (await self.openai().files.content(name)).content.splitlines())
        assert len({line["custom_id"] for line in lines}) == len(lines) == batch.request_counts.total
        return batch, {line["custom_id"]: line for line in lines}

    async def usage(self, tenant, requests):
        """The tenant's totals, once they count this many requests."""

        async def total():
            async with self.http.get("/v1/usage/summary", headers={"x-kedge-key": f"kedge_{tenant}"}) as response:
                found = (await response.json())["total"]
            return found if found["requests"] >= requests else None

        return await until(total)
