import re

import aiohttp

from kedge.processes.supervisor import KEDGE
from tests.fleet import free_port
from tests.operate.launched import launched

SHELL = {"type": "function", "name": "exec_command", "parameters": {"type": "object"}}


async def test_the_printed_key_reaches_a_simulated_claude_that_runs_a_command_and_then_answers(tmp_path):
    body = {"model": "any", "tools": [SHELL], "input": [{"role": "user", "content": "word " * 2000}]}
    async with launched([*KEDGE, "simulate", "--port", str(free_port())], tmp_path) as simulation:
        await simulation.says("Ctrl-C")
        url, key = re.search(r"KEDGE_URL=(\S+) KEDGE_KEY=(\S+)", simulation.log.read_text()).groups()
        async with aiohttp.ClientSession(url, headers={"x-kedge-key": key}) as http:
            first = await (await http.post("/v1/responses", json=body)).json()
            call = first["output"][-1]
            result = {"type": "function_call_output", "call_id": call["call_id"], "output": "Hello"}
            body["input"] += [*first["output"], result]
            second = await (await http.post("/v1/responses", json=body)).json()
        simulation.process.terminate()
        assert await simulation.exit_status() == 0

    assert call["name"] == "exec_command"
    assert second["output"][-1]["content"][0]["text"].startswith("I am a simulated Claude")
    assert second["usage"]["input_tokens_details"]["cached_tokens"] == first["usage"]["input_tokens"]
