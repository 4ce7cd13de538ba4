"""What the speed benchmarks share: an instant provider, a bare relay, and conversations of a given size.

`python -m benchmarks.load provider PORT` and `python -m benchmarks.load relay PORT URL` run the two servers.
"""

import asyncio
import contextlib
import json
import random
import socket
import subprocess
import sys
import time
import uuid

import aiohttp
import uvloop
from aiohttp import web

from shared import sse
from tests.fleet import ROOT, clean_environment, wait_for

HEADERS = {"content-type": "application/json", "x-api-key": "dummy", "anthropic-version": "2023-06-01"}
CONFIG = '[compression]\nlevel = "dedupe"\n[cache]\nkeep_warm = true\n[providers.anthropic]\nbase_url = "PROVIDER"\n'
WORDS = ["".join(random.Random(n).choices("abcdefghiklmnoprstuw", k=2 + n % 8)) for n in range(3000)]


def _events():
    usage = {"input_tokens": 5, "cache_read_input_tokens": 90_000, "cache_creation_input_tokens": 800}
    yield {"type": "message_start", "message": {"id": "msg_1", "role": "assistant", "content": [], "usage": usage}}
    yield {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
    for _ in range(50):
        yield {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "some words " * 4}}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 400}}
    yield {"type": "message_stop"}


EVENTS = [sse.named(event).encode() for event in _events()]


async def _answer(request):
    """The whole stream at once; or, for a body that says so, its beginning and then a word every second."""
    body = await request.read()
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    if b"stay open" not in body[-200:]:
        await response.write_eof(b"".join(EVENTS))
        return response
    await response.write(b"".join(EVENTS[:2]))
    for _ in range(600):
        await asyncio.sleep(1)
        await response.write(EVENTS[2])
    return response


async def _serve(role, port, url=None):
    async def forward(request):
        async with session.post(url + request.path, data=await request.read(), headers=HEADERS) as upstream:
            response = web.StreamResponse(headers={"content-type": upstream.content_type})
            await response.prepare(request)
            async for piece in upstream.content.iter_any():
                await response.write(piece)
            return response

    app = web.Application(client_max_size=64 << 20)
    app.router.add_post("/v1/messages", _answer if role == "provider" else forward)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", int(port), backlog=4096).start()
    async with aiohttp.ClientSession() as session:
        await asyncio.sleep(3600)


@contextlib.contextmanager
def server(role, port, *arguments):
    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    command = [sys.executable, "-m", "benchmarks.load", role, str(port), *arguments]
    with subprocess.Popen(command, cwd=ROOT, env=clean_environment("/nonexistent")) as process:
        try:
            wait_for(listens)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def _step(draw, number):
    """A tool call and its result, of about 3.7 KB: a file read, or a listing in indented JSON."""
    call = {"type": "tool_use", "id": f"toolu_{number}", "name": "query", "input": {"page": number}}
    if number % 3:
        call["name"] = "Read"
        output = "\n".join(f"{line:6}\t    {' '.join(draw.choices(WORDS, k=7))}" for line in range(1, 66))
    else:
        output = json.dumps([{"id": n, "title": " ".join(draw.choices(WORDS, k=6))} for n in range(32)], indent=2)
    said = {"type": "text", "text": " ".join(draw.choices(WORDS, k=30))}
    result = {"type": "tool_result", "tool_use_id": call["id"], "content": output}
    return json.dumps([{"role": "assistant", "content": [said, call]}, {"role": "user", "content": [result]}])[1:-1]


def conversation(size, calls, question="Begin.", agent=0):
    """The bodies of an agent's calls, from when its history has this many bytes. Size 0 gives 1 KB one-offs."""
    draw = random.Random(f"{size}/{agent}")
    body = {"model": "claude-sonnet-4-6", "max_tokens": 4096, "stream": True}
    if not size:
        for number in range(calls):
            content = f"{uuid.uuid4().hex} {' '.join(draw.choices(WORDS, k=150))} {number} {question}"
            yield json.dumps(body | {"messages": [{"role": "user", "content": content}]}).encode()
        return
    tools = [{"name": name, "input_schema": {"type": "object"}} for name in ("Read", "query")]
    body |= {"system": uuid.uuid4().hex, "tools": tools, "messages": [{"role": "user", "content": question}]}
    opening = bytearray(json.dumps(body)[:-2].encode())
    number = 0
    while calls:
        opening += b", " + _step(draw, number := number + 1).encode()
        if len(opening) >= size:
            calls -= 1
            yield bytes(opening) + b"]}"


async def call(session, url, body):
    """Milliseconds to the end of the reply."""
    began = time.perf_counter()
    async with session.post(f"{url}/v1/messages", data=aiohttp.BytesPayload(body), headers=HEADERS) as response:
        reply = await response.read()
    if not reply.endswith(EVENTS[-1]):
        raise RuntimeError(f"a call failed: {reply[-300:]!r}")
    return (time.perf_counter() - began) * 1000


if __name__ == "__main__":
    uvloop.run(_serve(*sys.argv[1:]))
