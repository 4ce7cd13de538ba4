"""`kedge up` in a temporary folder, in front of simulated providers."""

import asyncio
import contextlib
import os
import socket
import subprocess
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import click

from kedge.processes.private_redis import PrivateRedis
from kedge.processes.supervisor import KEDGE, TICK_SECONDS, ProcessGroup
from kedge.processes.up import is_ready

STOP_SECONDS = 10
USERS_OWN = ("KEDGE_", "OTEL_")  # These would lead simulated calls to a real Redis, database or collector.


@dataclass(frozen=True)
class Fleet:
    """It may still be starting. Its Redis is ready well before its edge."""

    folder: Path
    port: int
    up: subprocess.Popen[bytes]

    async def redis_url(self) -> str:
        redis = PrivateRedis(None, self.folder / "redis", self.folder / "redis/socket")
        await self._wait_until(redis.answers)
        return redis.url

    async def url(self) -> str:
        await self._wait_until(lambda: is_ready(f"127.0.0.1:{self.port}"))
        return f"http://127.0.0.1:{self.port}"

    async def _wait_until(self, is_true: Callable[[], bool]) -> None:
        while not await asyncio.to_thread(is_true):
            if self.up.poll() is not None:
                raise click.ClickException(f"The gateway did not start:\n{(self.folder / 'log').read_text()}")
            await asyncio.sleep(TICK_SECONDS)


@contextlib.asynccontextmanager
async def launched(config: str | Path, port: int | None, variables: Mapping[str, str] = {}) -> AsyncIterator[Fleet]:
    """The config is a text or a file. However this process ends, the fleet ends with it."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = port or spare.getsockname()[1]
    env = {name: value for name, value in os.environ.items() if not name.startswith(USERS_OWN)} | {"no_proxy": "*"}
    # In /tmp, the path of Redis's socket is short enough to stay in this folder.
    with tempfile.TemporaryDirectory(prefix="kedge-demo-", dir="/tmp") as name, Path(name, "log").open("w+") as log:
        if isinstance(config, str):
            Path(name, "kedge.toml").write_text(config)
            config = Path(name, "kedge.toml")
        group = ProcessGroup()
        command = [*KEDGE, "up", "--config", str(config), "--data-dir", name, "--port", str(port)]
        up = group.spawn(command, env | dict(variables), log)
        try:
            yield Fleet(Path(name), port, up)
        finally:
            up.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                up.wait(STOP_SECONDS)
            group.kill()
            up.wait()
