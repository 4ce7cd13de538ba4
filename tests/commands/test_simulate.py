import re

import aiohttp

from kedge.processes.supervisor import KEDGE
from kedge.simulator.server import Simulator
from shared.config.settings import Config
from shared.config.simulated import on_simulators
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
            named = await http.post("/v1/responses", json=body | {"model": "claude-sonnet-4-6"})
        simulation.process.terminate()
        assert await simulation.exit_status() == 0

    assert named.headers["x-kedge-target"] == "anthropic/claude-sonnet-4-6"
    assert call["name"] == "exec_command"
    assert second["output"][-1]["content"][0]["text"].startswith("I am a simulated model")
    assert second["usage"]["input_tokens_details"]["cached_tokens"] == first["usage"]["input_tokens"]


OWN = """
providers.anthropic = { api_key_env = "NOT_SET", base_url = "OUTSIDE" }
providers.local = { base_url = "OUTSIDE" }
providers.bedrock = { region = "us-east-1", base_url = "OUTSIDE" }
models.small.targets = [{ provider = "local", model = "llama" }]
models.cloud.targets = [{ provider = "bedrock", model = "anthropic.claude-sonnet-4-6" }]
"""


async def test_a_config_of_ones_own_is_served_and_reloaded_and_none_of_its_providers_is_called(tmp_path):
    port = free_port()
    own = tmp_path / "own.toml"
    command = [*KEDGE, "simulate", "--port", str(port), "--config", own]
    async with Simulator() as outside, aiohttp.ClientSession(f"http://127.0.0.1:{port}") as http:

        async def status(model):
            body = {"model": model, "max_tokens": 99, "messages": [{"role": "user", "content": "Hi"}]}
            return (await http.post("/v1/messages", json=body)).status

        async def faults_after(addition):
            own.write_text(own.read_text() + addition)
            return {each["fault"] for each in (await (await http.post("/v1/reload")).json())["data"]}

        own.write_text(OWN.replace("OUTSIDE", outside.url))
        async with launched(command, tmp_path) as simulation:
            await simulation.says("Ctrl-C")
            assert [await status(model) for model in ("claude-sonnet-4-6", "small", "cloud")] == [200] * 3
            assert await faults_after('tenants.default.models = ["small"]\n') == {None}
            assert [await status(model) for model in ("claude-sonnet-4-6", "small")] == [403, 200]
            [fault] = await faults_after(f'providers.later.base_url = "{outside.url}"\n')
            simulation.process.terminate()
            assert await simulation.exit_status() == 0

    assert "start `kedge simulate` again" in fault
    assert (outside.calls, outside.rejections) == ([], [])


def test_a_simulation_reports_to_no_webhook_collector_or_database_of_the_config():
    own = Config.model_validate(
        {
            "alerts": {"webhook_url": "http://127.0.0.1:1/own"},
            "telemetry": {"otlp_endpoint": "http://127.0.0.1:1/own"},
            "usage": {"database_url": "sqlite:///own.sqlite"},
        }
    )
    config = on_simulators(own, dict.fromkeys(own.providers, "http://127.0.0.1:2"))

    assert (config.alerts.webhook_url, config.telemetry.otlp_endpoint, config.usage.database) == (None, None, None)
