"""One pipelined connection to Redis, for the path of a call.

redis-py reads the address and names the errors, and hiredis does the parsing. Its own client is left out of this
path because it would add coroutines and timers to each of a call's round trips.
"""

import asyncio
import re
from collections import deque
from collections.abc import Callable
from typing import Any, cast

import hiredis
from redis import exceptions
from redis.asyncio import ConnectionPool
from redis.asyncio.connection import DefaultParser
from redis.asyncio.sentinel import SentinelConnectionPool

from shared import keepalive
from shared.redis import faults
from shared.redis.address import TIMEOUT_SECONDS

TICKS = 6  # A timeout is counted in ticks of the loop, so that time spent on a huge body is not taken for Redis's.

Argument = bytes | str | int | float
Command = tuple[Argument, ...]
_pack: Callable[[Any], bytes] = hiredis.pack_command
_RUN_ID = re.compile(rb"run_id:(\w+)")


class Link(asyncio.Protocol):
    """Commands run in the order given, and those given in one turn of the event loop go in one write.

    It connects when it has something to send. A fault, always a `RedisError`, fails all that is unanswered.
    """

    def __init__(self, pool: ConnectionPool, timeout_seconds: float = TIMEOUT_SECONDS) -> None:
        self.on_message: Callable[[bytes], None] | None = None  # For a link that subscribes.
        self.on_lost: Callable[[], None] = lambda: None
        self.server = b""  # The run id of the Redis at the other end, which each start changes.
        self._pool = pool
        self._settings: Any = pool.make_connection()
        self._tick_seconds = timeout_seconds / TICKS
        self._quiet_ticks = 0
        self._loop = asyncio.get_running_loop()
        self._unsent: list[bytes] = []
        self._unanswered: deque[asyncio.Future[Any] | None] = deque()
        self._opening: asyncio.Task[None] | None = None
        self._transport: asyncio.Transport | None = None
        self._timer: asyncio.TimerHandle | None = None

    def ask(self, *command: Argument) -> asyncio.Future[Any]:
        answer = self._loop.create_future()
        self._queue(command, answer)
        return answer

    def tell(self, *command: Argument) -> None:
        """Send a command whose loss does no harm."""
        self._queue(command, None)

    def flush(self) -> None:
        if self._unsent and self._transport and not self._transport.is_closing():
            self._transport.write(b"".join(self._unsent))
            self._unsent.clear()
        elif self._unsent and not self._transport:
            self._opening = self._opening or asyncio.create_task(self._open())

    def close(self, fault: exceptions.RedisError | None = None) -> None:
        if fault:
            faults.report(fault)
        if self._opening:
            self._opening.cancel()
        if self._transport:
            self._transport.set_protocol(asyncio.Protocol())  # Its end must not be taken for the next one's.
            self._transport.abort()
        unanswered = self._unanswered
        self._unanswered = deque()
        self._opening = None
        self._transport = None
        self.server = b""
        self._unsent.clear()
        for answer in unanswered:
            if answer and not answer.done():
                answer.set_exception(fault or exceptions.ConnectionError("the connection to Redis ended"))
        self.on_lost()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._opening = None
        self._reader = hiredis.Reader(replyError=DefaultParser.parse_error)
        self._info = self._loop.create_future()
        self._info.add_done_callback(asyncio.Future.exception)  # Nobody awaits it.
        settings = self._settings
        greeting: list[Command] = []
        if settings.password:
            greeting.append(("AUTH", settings.username or "default", settings.password))
        if settings.db:
            greeting.append(("SELECT", settings.db))
        self._unsent[:0] = map(_pack, [*greeting, ("INFO", "server")])
        self._unanswered.appendleft(self._info)
        self._unanswered.extendleft(None for _ in greeting)
        self.flush()

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport = None
        self.close()

    def data_received(self, data: bytes) -> None:
        self._quiet_ticks = 0
        self._reader.feed(data)
        while (reply := self._reader.gets()) is not False:
            if type(reply) is list and self.on_message and reply[0] == b"message":
                self.on_message(reply[2])
                continue
            answer = self._unanswered.popleft() if self._unanswered else None
            if isinstance(reply, exceptions.RedisError):
                if answer is None and not self._info.done():  # AUTH or SELECT, which only a new connection repeats.
                    self.close(reply)
                    return
                faults.report(reply)
                if answer and not answer.done():
                    answer.set_exception(reply)
            elif answer is self._info:
                self.server = b"".join(_RUN_ID.findall(reply))
            elif answer and not answer.done():
                answer.set_result(reply)

    def _queue(self, command: Command, answer: asyncio.Future[Any] | None) -> None:
        self._unsent.append(_pack(command))
        if len(self._unsent) == 1:
            self._loop.call_soon(self.flush)
        if not self._unanswered:
            self._quiet_ticks = 0
        self._unanswered.append(answer)
        self._timer = self._timer or self._loop.call_later(self._tick_seconds, self._tick)

    def _tick(self) -> None:
        """A frozen Redis keeps its sockets open."""
        self._quiet_ticks += 1
        if self._unanswered and self._quiet_ticks > TICKS:
            self.close(exceptions.TimeoutError("Redis did not answer"))
        self._timer = self._loop.call_later(self._tick_seconds, self._tick) if self._unanswered else None

    async def _open(self) -> None:
        try:
            await self._connect()
        except OSError as fault:
            self._opening = None
            self.close(exceptions.ConnectionError(f"cannot connect to Redis: {fault}"))
        except exceptions.RedisError as fault:
            self._opening = None
            self.close(fault)

    async def _connect(self) -> None:
        settings = self._settings
        if hasattr(settings, "path"):
            await self._loop.create_unix_connection(lambda: self, settings.path)
            return
        if isinstance(self._pool, SentinelConnectionPool):
            settings.host, settings.port = await self._pool.get_master_address()
        tls = settings.ssl_context.get() if hasattr(settings, "ssl_context") else None
        transport, _ = await self._loop.create_connection(lambda: self, settings.host, settings.port, ssl=tls)
        if not transport.is_closing():
            keepalive.turn_on(transport.get_extra_info("socket"))


def hash_of(reply: list[bytes]) -> dict[str, bytes]:
    """A hash, which `Link` gives as its names and values in turn."""
    return dict(zip(map(bytes.decode, reply[::2]), reply[1::2], strict=True))
