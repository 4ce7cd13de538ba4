"""Four loads that could exhaust a fleet, with small calls going on beside each: `python -m benchmarks.bounds`.

Each gets a new fleet and a simulated provider. It exits with 1 if a result is unclear or a process passes the cap.
Last, it measures what conversations cost Redis.
"""

import asyncio
import json
import random
import statistics
import sys
import time
from collections import Counter

import psutil
import redis

from benchmarks.chaos import tool_result
from kedge.simulator import Reply
from shared.redis import keys
from tests.fleet import REDIS_SERVER, SIMULATED, Fleet
from tests.trust import bulk
from tests.trust.client import Client, after_tool, edge_holds, question, send_and_never_read, until, with_tool

CAP_MB = 768
CONVERSATIONS = 40
TURNS = 30
CONFIG = SIMULATED + bulk.CONFIG
SHORT_WAITS = "[limits]\nslow_client_seconds = 3\nreply_seconds = 10\n"  # The defaults take an hour to wait out.


def outcome(result):
    return "whole" if result.normal else f"{result.status} {'dropped' if result.dropped else result.error}"


def large_request(number):
    """30 MB of history, in which no piece is that of another request."""
    body = question("messages", f"Request {number}.", model="bulk", **with_tool("messages"))
    for turn in range(30):
        line = f"request {number:02} turn {turn:02} wrote this line of its log\n"
        body = after_tool("messages", body, f"call_{turn}", line * (2**20 // (len(line) + 1)) if turn < 29 else "ok")
    body["system"] = "Read the logs. " * (2**20 // 15)
    return json.dumps(body).encode()


async def twenty_large_requests(fleet, client, provider):
    async def pieces(body):
        for start in range(0, len(body), 2**18):
            yield body[start : start + 2**18]

    def send(body):
        return client.call(body=pieces(body), headers={"content-length": str(len(body))})

    results = await asyncio.gather(*map(send, provider.large_requests))
    is_clear = all(result.normal or (result.status == 503 and "retry-after" in result.headers) for result in results)
    return dict(Counter(map(outcome, results))), is_clear and any(result.normal for result in results)


async def a_client_that_never_reads(fleet, client, provider):
    with send_and_never_read(fleet.url, question("messages", model="bulk", stream=True)) as connection:
        began = time.monotonic()
        await until(lambda: provider.bulk.calls and not provider.bulk.open)
        cancelled = time.monotonic() - began
        await until(lambda: not edge_holds(fleet.edges[0], connection))
    sent = provider.bulk.streamed_bytes / 2**20
    return f"the provider was cancelled after {cancelled:.1f} s and {sent:.0f} MB; the connection was dropped", True


async def a_provider_that_never_ends(fleet, client, provider):
    bodies = [question("messages", model=model, stream=True) for model in ("endless", "bulk")]
    results = await asyncio.gather(*(client.call(body=body) for body in bodies))
    await until(lambda: not provider.bulk.open)
    said = [f"{result.error} ({len(result.body) / 2**20:.1f} MB)" for result in results]
    return said, all(result.error for result in results)


async def a_full_redis(fleet, client, provider):
    """Fill it with ledger entries, as use would, and make room after longer than any heartbeat lasts."""
    with redis.Redis.from_url(fleet.redis_url) as store:
        store.config_set("maxmemory", store.info("memory")["used_memory"] + 2**21)
        for number in range(10_000):
            listing = json.dumps([f"{number} {n} of a long listing" for n in range(2000)], indent=8)
            body = after_tool("messages", question("messages", model="bulk", **with_tool("messages")), "call", listing)
            if not (result := await client.call(body=body)).normal:
                break
        await asyncio.sleep(6)
        later = await client.call(body=body)
        store.config_set("maxmemory", 0)
    recovered = await client.works(body=body)
    said = f"after {number} calls: {outcome(result)} 6 s later: {outcome(later)} With room again: {recovered=}"
    return said, recovered and "is full" in outcome(result) and "retry-after" in result.headers


async def small_calls(client, seen):
    while True:
        began = time.monotonic()
        result = await client.call(body=question("messages", stream=True))
        seen.append((outcome(result), time.monotonic() - began))
        await asyncio.sleep(0.05)


def peak_mb(member):
    """The kernel's high-water mark where there is one, since sampling would miss a spike."""
    if psutil.LINUX:
        with open(f"/proc/{member.pid}/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) >> 10
    return psutil.Process(member.pid).memory_info().rss >> 20


async def measure(load, limits=""):
    async with Fleet(CONFIG + limits) as fleet, Client(fleet.url) as client:
        provider = fleet.provider()
        seen = []
        provider.bulk = bulk.Bulk(provider)
        provider.large_requests = list(map(large_request, range(20))) if load is twenty_large_requests else []
        provider.respond = lambda call: Reply("More and more. ", endless=call.body["model"] == "endless")
        async with provider:
            await client.call()
            idle = {member.role: peak_mb(member) for member in fleet.members}
            began = time.monotonic()
            beside = asyncio.create_task(small_calls(client, seen))
            said, is_clear = await asyncio.wait_for(load(fleet, client, provider), 180)
            beside.cancel()
        peaks = {member.role: peak_mb(member) for member in fleet.members}
    outcomes = Counter(name for name, _ in seen)
    times = [seconds * 1000 for _, seconds in seen]
    allowed = ("whole", "503 Kedge's Redis is full.") if load is a_full_redis else ("whole",)
    held = is_clear and max(peaks.values()) <= CAP_MB and all(name.startswith(allowed) for name in outcomes)
    print(f"{load.__name__.replace('_', ' ')}: {'held' if held else 'FAILED'} in {time.monotonic() - began:.1f} s")
    print(f"  result: {said}")
    print("  peak MB (idle): " + ", ".join(f"{role} {peak} ({idle[role]})" for role, peak in peaks.items()))
    print(f"  small calls: {dict(outcomes)}, median {statistics.median(times):.0f} ms, slowest {max(times):.0f} ms")
    return held


async def redis_cost():
    """Two cores cannot run enough workers to saturate a Redis, so this takes its CPU time at a lower load."""

    async def converse(number):
        chance = random.Random(number)
        body = question("messages", f"Task {number}.", **with_tool("messages"))
        for turn in range(TURNS):
            body = after_tool("messages", body, f"call_{number}_{turn}", tool_result(chance))
            assert await client.works(body=body | {"stream": True})

    async with Fleet(CONFIG + SHORT_WAITS) as fleet, fleet.provider() as provider, Client(fleet.url) as client:
        process = psutil.Process(fleet.redis.pid)
        with redis.Redis.from_url(fleet.redis_url) as store:
            began = sum(process.cpu_times()[:2])
            await asyncio.gather(*map(converse, range(CONVERSATIONS)))
            await until(lambda: not store.xlen(keys.USAGE))
            per_call = (sum(process.cpu_times()[:2]) - began) / (CONVERSATIONS * TURNS)
            stored = sum(store.memory_usage(key, 0) or 0 for key in store.scan_iter(count=1000))
        provider.respond = lambda _: Reply("More and more. ", endless=True)
        began = sum(process.cpu_times()[:2])
        streams = await asyncio.gather(*(client.call(body=question("messages", stream=True)) for _ in range(20)))
        per_event = (sum(process.cpu_times()[:2]) - began) / sum(len(each.payloads) for each in streams)
    print(f"Redis holds {stored / CONVERSATIONS / 1024:.0f} KB for a conversation of {TURNS} calls")
    print(f"  CPU: {per_call * 1e6:.0f} µs a call, and {per_event * 1e6:.0f} µs a streamed event")


async def main():
    if not REDIS_SERVER:
        sys.exit("The bounds run needs redis-server on PATH.")
    loads = [(twenty_large_requests, ""), (a_full_redis, "")]
    loads += [(a_client_that_never_reads, SHORT_WAITS), (a_provider_that_never_ends, SHORT_WAITS)]
    held = [await measure(*load) for load in loads]
    await redis_cost()
    sys.exit(not all(held))


if __name__ == "__main__":
    asyncio.run(main())
