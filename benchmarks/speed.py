"""Kedge's added time, throughput and memory: `python -m benchmarks.speed [overhead] [agents] [throughput] [streams]`.

One edge, one worker, the aggregator and a real Redis, with `dedupe` and keep-warm on, before an instant provider.
"""

import asyncio
import contextlib
import statistics
import sys
import time
import warnings

import aiohttp
import psutil
import uvloop

from benchmarks.load import CONFIG, HEADERS, call, conversation, server
from kedge.processes.roles import allow_many_sockets
from tests.fleet import Fleet, free_port

SIZES = (0, 500_000, 1_000_000, 2_500_000, 5_000_000)
AGENTS = 100


def megabytes(fleet):
    return sum(psutil.Process(pid).memory_info().rss for pid in fleet.pids) / 1e6


def cpu_ms(fleet):
    return {member.role: 1000 * sum(psutil.Process(member.pid).cpu_times()[:2]) for member in fleet.members}


def spent(fleet, before, calls):
    return ", ".join(f"{role} {(now - before[role]) / calls:.2f}" for role, now in cpu_ms(fleet).items())


async def compare(fleet, session, title, calls):
    """One call at a time, to the provider, a bare relay and Kedge in turn. Each has its number in its conversation."""
    with server("relay", free_port(), fleet.provider_url) as relay:
        urls = {"direct": fleet.provider_url, "relay": relay, "kedge": fleet.url}
        times = {name: [] for name in urls}
        first = []
        before = cpu_ms(fleet)
        for number, body in calls:
            for name, url in urls.items():
                (times[name] if number or name != "kedge" else first).append(await call(session, url, body))
    direct, bare, added = (statistics.median(times[name]) for name in urls)
    print(
        f"{title}: adds p50 {added - direct:.1f} ms,",
        f"p99 {statistics.quantiles(times['kedge'], n=100)[98] - direct:.1f} ms,",
        f"{statistics.median(first) - direct:.0f} ms unseen; the relay adds {bare - direct:.1f} ms;",
        f"{megabytes(fleet):.0f} MB; CPU ms a call: {spent(fleet, before, len(times['direct']))}",
    )


async def overhead(fleet, session):
    """One conversation at a time."""
    for size in SIZES:
        calls = (each for agent in range(3) for each in enumerate(conversation(size, 41, agent=agent)))
        await compare(fleet, session, f"{size / 1e6 or 0.001:g} MB", calls)


async def agents(fleet, session):
    """A hundred conversations that share no turn, and take turns."""
    talks = [conversation(500_000, 11, agent=agent) for agent in range(AGENTS)]
    calls = ((number, body) for number, bodies in enumerate(zip(*talks, strict=True)) for body in bodies)
    await compare(fleet, session, f"{AGENTS} agents at 0.5 MB", calls)


async def throughput(fleet, session):
    """Many agents at once. The clients and the provider share the machine with Kedge."""

    async def agent(bodies):
        for body in bodies:
            await call(session, fleet.url, body)

    for name, size, many, calls in (("1 KB", 0, 32, 200), ("0.5 MB", 500_000, 16, 41)):
        talks = [list(conversation(size, calls, agent=number)) for number in range(many)]
        await asyncio.gather(*(agent(bodies[:1]) for bodies in talks))
        before = cpu_ms(fleet)
        began = time.perf_counter()
        await asyncio.gather(*(agent(bodies[1:]) for bodies in talks))
        total = many * (calls - 1)
        rate = total / (time.perf_counter() - began)
        print(f"{name}: {rate:.0f} calls a second; CPU ms a call: {spent(fleet, before, total)}")


async def streams(fleet, session):
    """A thousand open streams, each of which gets a word a second."""
    async with contextlib.AsyncExitStack() as opened:
        responses = []
        for body in conversation(0, 1000, "Please stay open."):
            posting = session.post(f"{fleet.url}/v1/messages", data=body, headers=HEADERS)
            responses.append(await opened.enter_async_context(posting))
        await asyncio.sleep(5)
        heard = [await response.content.readany() for response in responses]
        live = sum(b"text_delta" in words and b"event: error" not in words for words in heard)
        print(f"{live} open streams: {megabytes(fleet):.0f} MB")


async def main(names):
    for benchmark in (overhead, agents, throughput, streams):
        if benchmark.__name__ in names or not names:
            async with (
                Fleet(CONFIG) as fleet,
                aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session,
            ):
                with server("provider", fleet.provider_port):
                    await benchmark(fleet, session)


if __name__ == "__main__":
    warnings.simplefilter("ignore", ResourceWarning)  # aiohttp's, about large bodies.
    allow_many_sockets()
    uvloop.run(main(sys.argv[1:]))
