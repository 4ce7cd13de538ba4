"""A command started as an operator would start it, with a simulated provider behind it."""

import asyncio
import contextlib
import subprocess

import aiohttp
import psutil

from kedge.simulator.server import Simulator
from tests.fleet import SIMULATED, clean_environment, free_port, wait_for

CALL = {"model": "claude-sonnet-4-6", "max_tokens": 64, "stream": True, "messages": [{"role": "user", "content": "Hi"}]}


def running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def until(condition, seconds=60):
    return await asyncio.to_thread(wait_for, condition, seconds)


class Launched:
    def __init__(self, process, log, port, provider):
        self.process, self.log, self.port, self.provider = process, log, port, provider

    def children(self):
        return list(filter(running, psutil.Process(self.process.pid).children(recursive=True)))

    async def says(self, text):
        await until(lambda: text in self.log.read_text() or self.process.poll() is not None)
        assert text in self.log.read_text()

    async def exit_status(self):
        return await asyncio.to_thread(self.process.wait, 30)

    async def call(self):
        url, headers = f"http://127.0.0.1:{self.port}/v1/messages", {"x-api-key": "test"}
        async with aiohttp.request("POST", url, json=CALL, headers=headers) as response:
            return await response.text()


@contextlib.asynccontextmanager
async def launched(command, folder, **env):
    async with Simulator() as provider:
        config, log, port = folder / "kedge.toml", folder / "log", free_port()
        config.write_text(SIMULATED.replace("PROVIDER", provider.url))
        env = clean_environment(folder, KEDGE_CONFIG=str(config), PORT=str(port), **env)
        with log.open("w") as output:
            process = subprocess.Popen(
                command, env=env, cwd=folder, stdout=output, stderr=output, start_new_session=True
            )
        gateway = Launched(process, log, port, provider)
        try:
            yield gateway
        finally:
            print(log.read_text())
            for member in gateway.children() if process.poll() is None else []:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()
            process.kill()
            process.wait()
