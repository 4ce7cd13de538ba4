"""`kedge up` in a temporary folder, in front of simulated providers."""

import asyncio
import contextlib
import os
import socket
import subprocess
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

import click

from kedge.supervisor import KEDGE, TICK_SECONDS, ProcessGroup
from kedge.up import is_ready

STOP_SECONDS = 10


@contextlib.asynccontextmanager
async def fleet(config: str, port: int | None) -> AsyncIterator[str]:
    """Gives its URL. However this process ends, the fleet ends with it."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = port or spare.getsockname()[1]
    env = {name: value for name, value in os.environ.items() if not name.startswith("KEDGE_")} | {"no_proxy": "*"}
    with tempfile.TemporaryDirectory(prefix="kedge-demo-") as name, Path(name, "log").open("w+") as log:
        Path(name, "kedge.toml").write_text(config)
        group = ProcessGroup()
        up = group.spawn(
            [*KEDGE, "up", "--config", f"{name}/kedge.toml", "--data-dir", name, "--port", str(port)], env, log
        )
        try:
            while not await asyncio.to_thread(is_ready, f"127.0.0.1:{port}"):
                if up.poll() is not None:
                    raise click.ClickException(f"The gateway did not start:\n{Path(log.name).read_text()}")
                await asyncio.sleep(TICK_SECONDS)
            yield f"http://127.0.0.1:{port}"
        finally:
            up.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                up.wait(STOP_SECONDS)
            group.kill()
            up.wait()
