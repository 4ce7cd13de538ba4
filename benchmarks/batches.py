"""How fast the fleet runs a batch, and how interactive calls fare meanwhile: `python benchmarks/batches.py`.

The provider answers at once with a fixed reply. It exits with 1 if a result is missing or a target is missed.
"""

import argparse
import asyncio
import contextlib
import json
import statistics
import sys
import time
from pathlib import Path

import aiohttp
import psutil
import uvloop
from aiohttp import web

sys.path.insert(0, str(Path(__file__).parent.parent))

from tests.fleet import Fleet

CONFIG = '[providers.anthropic]\nbase_url = "PROVIDER"\napi_key = "dummy"\nbatch = "fleet"\n'
PATH = "/v1/messages/batches"
LEAST_RATE = 150
SYSTEM = " ".join(f"Rule {n} holds in every case." for n in range(400))
TOOLS = [{"name": f"tool_{n}", "description": "Does a thing.", "input_schema": {"type": "object"}} for n in range(10)]
USAGE = {"input_tokens": 10, "cache_read_input_tokens": 3000, "cache_creation_input_tokens": 0, "output_tokens": 2}
REPLY = {"id": "msg_1", "type": "message", "role": "assistant", "content": [{"type": "text", "text": "Done."}]}


def params(text):
    messages = [{"role": "user", "content": text}]
    return {"model": "claude-sonnet-4-6", "max_tokens": 50, "system": SYSTEM, "tools": TOOLS, "messages": messages}


async def answer(request):
    await request.read()
    return web.json_response(REPLY | {"stop_reason": "end_turn", "usage": USAGE})


async def submit(http, count):
    entry = json.dumps({"custom_id": "r@", "params": params("Case @.")}).encode()

    async def body():
        for n in range(count):
            yield (b"," if n else b'{"requests": [') + entry.replace(b"@", b"%d" % n)
            await asyncio.sleep(0)
        yield b"]}"

    async with http.post(PATH, data=body(), headers={"content-type": "application/json"}) as response:
        return await response.json()


async def run_batch(http, count):
    batch = await submit(http, count)
    while not batch["ended_at"]:
        await asyncio.sleep(0.1)
        async with http.get(f"{PATH}/{batch['id']}") as response:
            batch = await response.json()
    async with http.get(f"{PATH}/{batch['id']}/results") as response:
        lines = [json.loads(line) async for line in response.content]
    if not len(lines) == len({line["custom_id"] for line in lines if line["result"]["type"] == "succeeded"}) == count:
        sys.exit("An item has no result, or more than one.")


async def measure(label, work):
    """Do the work on a new fleet, beside interactive calls 20 ms apart. Gives its seconds."""
    async with contextlib.AsyncExitStack() as stack:
        fleet = await stack.enter_async_context(Fleet(CONFIG))
        app = web.Application()
        app.router.add_post("/v1/messages", answer)
        await (runner := web.AppRunner(app, access_log=None)).setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", fleet.provider_port).start()
        http = await stack.enter_async_context(aiohttp.ClientSession(fleet.url, raise_for_status=True))
        processes = list(map(psutil.Process, fleet.pids))
        waits = []
        memory = 0
        began = time.monotonic()
        task = asyncio.create_task(work(http))
        while not task.done():
            sent = time.monotonic()
            async with http.post("/v1/messages", json=params(f"Call {len(waits)}.")) as response:
                await response.read()
            waits.append(1000 * (time.monotonic() - sent))
            memory = max(memory, sum(process.memory_info().rss for process in processes))
            await asyncio.sleep(0.02)
        await task
        seconds = time.monotonic() - began
        cuts = statistics.quantiles(waits, n=100, method="inclusive")
    print(f"{label:24}{seconds:8.1f}{memory / 2**20:10.0f}{cuts[49]:10.1f}{cuts[98]:10.1f}", flush=True)
    return seconds


async def main():
    size = len(json.dumps({"custom_id": "r10000", "params": params("Case 10000.")})) + 1
    print(f"Each item is {size:,} bytes. Memory is the peak of all processes; the times are of interactive calls.")
    print(f"{'':24}{'Seconds':>8}{'MB':>10}{'p50 ms':>10}{'p99 ms':>10}")
    await measure("No batch", lambda _: asyncio.sleep(3))
    small = await measure("1,000 items", lambda http: run_batch(http, 1000))
    large = await measure("10,000 items", lambda http: run_batch(http, 10_000))
    await measure("Accepting 256 MB", lambda http: submit(http, (256 << 20) // size))
    print(f"Items a second: {1000 / small:.0f} of 1,000, and {10_000 / large:.0f} of 10,000.")
    return 10_000 / large < LEAST_RATE or large > 12 * small


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    sys.exit(int(uvloop.run(main())))
