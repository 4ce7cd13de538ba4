"""What translation adds to a large call, for every pair of dialects: `python -m benchmarks.translation [MEGABYTES]`.

Each client's conversation grows by one tool call at a time, and goes in turn to an instant provider and through
Kedge to a target of each dialect. A pair's ratio is its added time over that of the same client untranslated.
"""

import json
import statistics
import sys
import time
import warnings
from functools import partial

import aiohttp
import psutil
import uvloop
from aiohttp import web

from kedge.simulator import Model, Reply, ToolCall, replies
from kedge.simulator.server import PATHS
from shared import sse
from tests.fleet import Fleet
from tests.gateway.talk import CLAUDE, DIALECTS, Talk, words

CALLS = 60
HEADERS = {"content-type": "application/json", "x-api-key": "dummy"}
REPLY = Reply(words("reply", 130), [ToolCall("Read", {"path": "next.py"}, "call_next")])  # About 50 deltas.
CONFIG = f"""
compression.level = "dedupe"
providers.messages = {{ preset = "anthropic", base_url = "PROVIDER", api_key = "dummy" }}
providers.chat = {{ preset = "deepseek", base_url = "PROVIDER/v1", api_key = "dummy" }}
providers.responses = {{ preset = "openai", base_url = "PROVIDER/v1", api_key = "dummy" }}
models.messages.targets = [{{ provider = "messages", model = "{CLAUDE}", context_window = 9000000 }}]
models.chat.targets = [{{ provider = "chat", model = "deepseek-chat", context_window = 9000000 }}]
models.responses.targets = [{{ provider = "responses", model = "gpt-6.3-astra", context_window = 9000000 }}]
"""


def stream(dialect):
    body = {"model": "any", "messages": [{"role": "user", "content": "Go."}], "stream_options": {"include_usage": True}}
    whole = replies.WHOLE[dialect](body, REPLY, Model().admit("messages", body, 0), False)
    payloads = replies.EVENTS[dialect](body, whole)
    events = [*map(sse.unnamed, payloads), sse.DONE] if dialect == "chat" else map(sse.named, payloads)
    return b"".join(event.encode() for event in events)


async def answer(events, request):
    await request.read()
    return web.Response(body=events, content_type="text/event-stream")


async def start_provider(port):
    app = web.Application(client_max_size=64 << 20)
    app.add_routes([web.post(path, partial(answer, stream(dialect))) for dialect, path in PATHS.items()])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    return runner


def read_a_file(talk):
    seed = len(talk.steps)
    talk.use_tool("\n".join(f"{line:6}\t    {words(f'{seed}/{line}', 8)}" for line in range(1, 66)), "Read")


async def timed(session, url, talk):
    """Milliseconds to the end of the reply."""
    body = json.dumps(talk.body(stream=True)).encode()
    began = time.perf_counter()
    async with session.post(url + PATHS[talk.dialect], data=aiohttp.BytesPayload(body), headers=HEADERS) as response:
        reply = await response.read()
    if b"call_next" not in reply:
        raise RuntimeError(f"a call failed: {reply[-300:]!r}")
    return (time.perf_counter() - began) * 1000


def cpu_ms(fleet):
    return 1000 * sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in fleet.pids)


async def compare(fleet, session, client, megabytes):
    talks = {target: Talk(client, target) for target in ("direct", *DIALECTS)}
    times = {target: [] for target in talks}
    cpu = dict.fromkeys(talks, 0)
    for talk in talks.values():
        for _ in range(round(megabytes * 250)):
            read_a_file(talk)
    for number in range(CALLS + 1):
        for target, talk in talks.items():
            read_a_file(talk)
            before = cpu_ms(fleet)
            took = await timed(session, fleet.provider_url if target == "direct" else fleet.url, talk)
            if number:
                times[target].append(took)
                cpu[target] += (cpu_ms(fleet) - before) / CALLS
    added = {target: statistics.median(times[target]) - statistics.median(times["direct"]) for target in DIALECTS}
    for target in DIALECTS:
        print(
            f"{client} to {target}: adds {added[target]:.1f} ms, ratio {added[target] / added[client]:.2f};",
            f"CPU {cpu[target]:.1f} ms, ratio {cpu[target] / cpu[client]:.2f}",
        )


async def main(megabytes):
    async with Fleet(CONFIG) as fleet, aiohttp.ClientSession() as session:
        provider = await start_provider(fleet.provider_port)
        try:
            for client in DIALECTS:
                await compare(fleet, session, client, megabytes)
        finally:
            await provider.cleanup()


if __name__ == "__main__":
    warnings.simplefilter("ignore", ResourceWarning)  # aiohttp's, about large bodies.
    uvloop.run(main(float(sys.argv[1]) if sys.argv[1:] else 1))
