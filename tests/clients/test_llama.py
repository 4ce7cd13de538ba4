"""A conversation through Kedge to a real llama-server, whose prefix cache nobody here wrote."""

import json
import subprocess
from itertools import pairwise

import aiohttp
import pytest

from tests.clients.summary import causes
from tests.fleet import Fleet, clean_environment, free_port, wait_for

pytestmark = [pytest.mark.real_redis, pytest.mark.timeout(300)]

CONFIG = """
[compression]
level = "safe"

[providers.llamacpp]
base_url = "http://127.0.0.1:{port}/v1"

[models.smol]
targets = [{{ provider = "llamacpp", model = "smol" }}]
"""
CALLS = 5
SYSTEM = "You look after a build farm. Answer in a word."
QUESTION = {"role": "user", "content": "Which jobs failed?"}
SCHEMA = {"type": "object", "properties": {"page": {"type": "integer"}}}


@pytest.fixture
def llama_port(installed, tmp_path):
    port, log = free_port(), tmp_path / "llama.log"
    command = [installed("llama/bin/llama-server"), "--model", installed("smol.gguf"), "--offline", "--no-warmup"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--threads", "1", "--ctx-size", "4096", "--parallel", "1"]
    with log.open("w") as output:
        server = subprocess.Popen(command, env=clean_environment(tmp_path), stdout=output, stderr=output)
    try:
        wait_for(lambda: server.poll() is not None or "server is listening" in log.read_text())
        assert server.poll() is None, log.read_text()
        yield port
    finally:
        server.kill()
        server.wait()


def page(number):
    jobs = [{"id": 10 * number + n, "state": "failed" if n % 3 else "done", "seconds": n * n} for n in range(8)]
    return json.dumps(jobs, indent=2)


# The model is too small to call a tool, so its calls are written for it. Its template shows it only their results.
async def in_chat(post, pages):
    messages = [{"role": "system", "content": SYSTEM}, QUESTION]
    for n in range(pages):
        call = {"id": f"call_{n}", "type": "function", "function": {"name": "jobs", "arguments": f'{{"page":{n}}}'}}
        messages.append({"role": "assistant", "content": "Looking.", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": page(n)})
    tools = [{"type": "function", "function": {"name": "jobs", "parameters": SCHEMA}}]
    usage = await post("/v1/chat/completions", messages=messages, tools=tools)
    return usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"]


async def in_messages(post, pages):
    messages = [QUESTION]
    for n in range(pages):
        call = {"type": "tool_use", "id": f"toolu_{n}", "name": "jobs", "input": {"page": n}}
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": page(n)}
        messages.append({"role": "assistant", "content": [{"type": "text", "text": "Looking."}, call]})
        messages.append({"role": "user", "content": [result]})
    # Claude Code's attribution line. If it reached the server, its changing suffix would spoil the whole prefix.
    texts = [f"x-anthropic-billing-header: cc_version=2.1.358.{pages:03};", SYSTEM]
    system, tools = [{"type": "text", "text": text} for text in texts], [{"name": "jobs", "input_schema": SCHEMA}]
    usage = await post("/v1/messages", system=system, messages=messages, tools=tools)
    return usage["input_tokens"] + usage["cache_read_input_tokens"], usage["cache_read_input_tokens"]


@pytest.mark.parametrize("ask", [in_chat, in_messages])
async def test_cached_tokens_grow_on_each_call(llama_port, ask):
    async with Fleet(CONFIG.format(port=llama_port), workers=2) as fleet, aiohttp.ClientSession() as session:

        async def post(path, **fields):
            async with session.post(fleet.url + path, json={"model": "smol", "max_tokens": 4, **fields}) as response:
                assert response.status == 200, await response.text()
                return (await response.json())["usage"]

        prompts, cached = zip(*[await ask(post, pages) for pages in range(1, CALLS + 1)], strict=True)
        rows, total = await causes(fleet, CALLS)
        async with session.post(f"http://127.0.0.1:{llama_port}/tokenize", json={"content": page(1)}) as response:
            uncompressed = len((await response.json())["tokens"])

    print(f"prompt tokens {prompts}, cached {cached}; a result has {uncompressed} before compression")
    assert all(before < after for before, after in pairwise(cached))
    assert all(read >= sent for sent, read in zip(prompts, cached[1:], strict=False))
    assert all(after - before < uncompressed for before, after in pairwise(prompts))
    assert total["cache_read_tokens"] == sum(cached)
    assert {cause: row["misses"] for cause, row in rows.items() if row["misses"]} == {"first-call": 1}
