"""What the edge, the worker and the aggregator have in common: how they start, log, listen and stop."""

import asyncio
import contextlib
import gc
import ipaddress
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any

import uvloop
from aiohttp import web

from shared import logs
from shared.config import Config, ConfigError
from shared.post import Post
from shared.store import Store


@dataclass(frozen=True)
class Launch:
    """What the command line says."""

    redis_url: str = field(repr=False)
    host: str = "127.0.0.1"
    port: int | None = None  # A worker or aggregator serves HTTP only when given one.
    volatile: bool = False  # The Redis is fakeredis, which forgets on exit.
    secret: str | None = field(default=None, repr=False)  # Encrypts callers' credentials in batches.


@dataclass(frozen=True)
class Process:
    config: Config
    launch: Launch
    store: Store
    post: Post
    stopping: asyncio.Event  # Set by SIGTERM: take no more work, finish what is begun, and return.


def run(role: str, serve: Callable[[Process], Awaitable[None]], config: Config, launch: Launch) -> None:
    if launch.port is not None and not config.has_client_keys and not is_loopback(launch.host):
        raise ConfigError(f"--host {launch.host} needs client keys, or anyone could use it: run `kedge key new`")
    logs.as_json(role)
    gc.freeze()  # Collections need not walk the imported modules again and again.
    uvloop.run(_main(role, serve, config, launch))


async def _main(role: str, serve: Callable[[Process], Awaitable[None]], config: Config, launch: Launch) -> None:
    store, stopping = Store(launch.redis_url), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    post = Post(store, role)
    async with background(post.listen()):
        await serve(Process(config, launch, store, post, stopping))
    post.flush()
    await store.close()


@contextlib.asynccontextmanager
async def background(*loops: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run loops beside the block. One that raises ends the process, which its supervisor then restarts."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(loop) for loop in loops]
        yield
        for task in tasks:
            task.cancel()


@contextlib.asynccontextmanager
async def listening(app: web.Application, process: Process) -> AsyncIterator[None]:
    """Serve an app on the process's port, if it has one. Leaving the block lets open replies finish."""
    grace = process.config.limits.drain_seconds
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=grace or 0.1)
    await runner.setup()
    try:
        if process.launch.port is not None:
            await web.TCPSite(runner, process.launch.host, process.launch.port, backlog=2048).start()
        yield
    finally:
        await runner.cleanup()


def add_probes(app: web.Application, ready: Callable[[], Awaitable[bool]]) -> None:
    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        if await ready():
            return web.Response(text="ready\n")
        return web.Response(status=503, text="not ready\n", headers={"retry-after": "1"})

    app.add_routes([web.get("/healthz", healthz), web.get("/readyz", readyz)])


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
