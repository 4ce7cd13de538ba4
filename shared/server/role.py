"""What the edge, the worker and the aggregator have in common: how they start, log, listen and stop."""

import asyncio
import contextlib
import gc
import ipaddress
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, cast

import uvloop
from aiohttp import StreamReader, web
from aiohttp.typedefs import Handler

from shared import keepalive
from shared.config.settings import Config
from shared.queue.pubsub import PubSub
from shared.redis.store import Store
from shared.server.client_keys import ClientKeys
from shared.server.hangup import on_hangup
from shared.server.memory import keep_lean
from shared.server.reload import Reloader
from shared.telemetry import logs, tracing

CANCEL_AGAIN_SECONDS = 1


@dataclass(frozen=True)
class Launch:
    """What the command line says."""

    redis_url: str = field(repr=False)
    host: str = "127.0.0.1"
    port: int | None = None  # A worker or aggregator serves HTTP only when given one.
    volatile: bool = False  # The Redis is fakeredis, which forgets on exit.
    secret: str | None = field(default=None, repr=False)  # Encrypts callers' credentials in batches.


@dataclass
class Process:
    config: Config  # A reload replaces it: read it when it is needed, or add to `on_reload`.
    launch: Launch
    store: Store
    pubsub: PubSub
    stopping: asyncio.Event  # Set by SIGTERM: take no more work, finish what is begun, and return.

    def __post_init__(self) -> None:
        self.keys = ClientKeys(self.store, self.config)
        self.on_reload: list[Callable[[], None]] = []

    def apply(self, config: Config) -> None:
        if config != self.config:
            self.config = config
            self.keys.configure(config)
            for rebuild in self.on_reload:
                rebuild()


Serve = Callable[[Process], Awaitable[None]]


def run(role: str, serve: Serve, config: Config, launch: Launch, read_config: Callable[[], Config]) -> None:
    """`read_config` gives the config as it is now, or raises `ConfigError`."""
    logs.as_json(role)
    gc.freeze()  # Collections need not walk the imported modules again and again.
    with tracing.exporting(role, str(config.telemetry.otlp_endpoint or "")):
        uvloop.run(_main(role, serve, config, launch, read_config))


async def _main(role: str, serve: Serve, config: Config, launch: Launch, read_config: Callable[[], Config]) -> None:
    store = Store(launch.redis_url)
    pubsub = PubSub(store, role)
    process = Process(config, launch, store, pubsub, asyncio.Event())
    reloader = Reloader(pubsub, read_config, config, process.apply)
    pubsub.on_reload = reloader.on_note
    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, process.stopping.set)
    loop.add_signal_handler(signal.SIGHUP, on_hangup(reload=reloader.reload, stop=process.stopping.set))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])  # One that came during start-up has waited.
    async with background(keep_lean(), store.watch(), pubsub.listen(), process.keys.watch()):
        await serve(process)
    pubsub.flush()
    await store.close()


@contextlib.asynccontextmanager
async def background(*loops: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run loops beside the block. One that raises ends the process, which its supervisor then restarts."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(loop) for loop in loops]
        yield
        # On Python 3.11, redis-py loses a cancellation that comes just as a write ends.
        while running := [task for task in tasks if task.cancel()]:
            await asyncio.wait(running, timeout=CANCEL_AGAIN_SECONDS)


class _Site(web.TCPSite):
    async def start(self) -> None:
        await super().start()
        for listener in cast(asyncio.Server, self._server).sockets:
            keepalive.turn_on(listener)


@contextlib.asynccontextmanager
async def listening(app: web.Application, process: Process) -> AsyncIterator[None]:
    """Serve an app on the process's port, if it has one. Leaving the block lets open replies finish."""
    grace = process.config.limits.drain_seconds
    uploads = _watch_uploads(app)
    # aiohttp waits out its timeout twice before it cancels a handler.
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=grace / 2 or 0.1)
    await runner.setup()
    try:
        if process.launch.port is not None:
            await _Site(runner, process.launch.host, process.launch.port, backlog=2048).start()
        yield
    finally:
        for site in runner.sites:
            await site.stop()
        # Once its cleanup has begun, aiohttp discards what clients send.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(min(grace, process.config.limits.slow_client_seconds)):
                while not all(body.is_eof() for body in uploads):
                    await asyncio.sleep(0.02)
        await runner.cleanup()


def _watch_uploads(app: web.Application) -> set[StreamReader]:
    """The bodies of the requests in hand."""
    bodies: set[StreamReader] = set()

    @web.middleware
    async def watch(request: web.Request, handler: Handler) -> web.StreamResponse:
        bodies.add(request.content)
        try:
            return await handler(request)
        finally:
            bodies.discard(request.content)

    app.middlewares.append(watch)
    return bodies


def add_probes(app: web.Application, ready: Callable[[], Awaitable[bool]]) -> None:
    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        if await ready():
            return web.Response(text="ready\n")
        return web.Response(status=503, text="not ready\n", headers={"retry-after": "1"})

    app.add_routes([web.get("/healthz", healthz), web.get("/readyz", readyz)])


@lru_cache(64)
def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
