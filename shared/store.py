"""Redis, with a timeout on every call: a frozen Redis keeps its sockets open."""

import asyncio
import hashlib
from collections.abc import Callable
from typing import Any

import hiredis
from redis.asyncio import Redis
from redis.asyncio.connection import AbstractConnection
from redis.exceptions import NoScriptError, OutOfMemoryError, RedisError, ResponseError
from redis.exceptions import TimeoutError as RedisTimeoutError

from shared.dialects import Refusal, unavailable

TIMEOUT_SECONDS = 3.0

Argument = bytes | str | int | float
Command = tuple[Argument, ...]
_pack: Callable[[Any], bytes] = hiredis.pack_command


def refusal_for(fault: RedisError) -> Refusal:
    full = isinstance(fault, OutOfMemoryError) or "OOM" in str(fault)
    return unavailable("Kedge's Redis is full." if full else "Kedge cannot use its Redis.")


class Script:
    def __init__(self, source: str) -> None:
        self.source = source
        self.digest = hashlib.sha1(source.encode()).hexdigest()


class Store:
    """`client` is an ordinary pooled client. `ask` and `tell` are for the path of a call.

    Their commands share one connection, so they run in the order given, and those given in one turn of the event
    loop cost one round trip together. Every fault is a `RedisError`.
    """

    def __init__(self, url: str) -> None:
        self.client: Redis = Redis.from_url(url, socket_timeout=TIMEOUT_SECONDS, socket_connect_timeout=TIMEOUT_SECONDS)
        self._connection = self.connection()
        self._waiting: list[tuple[bytes, asyncio.Future[Any] | None]] = []
        self._sender: asyncio.Task[None] | None = None

    def connection(self) -> AbstractConnection:
        """A connection of the caller's own, who sets the timeouts on it."""
        pool = self.client.connection_pool
        settings: dict[str, Any] = pool.connection_kwargs | {"socket_timeout": None, "socket_read_size": 1 << 18}
        connection: AbstractConnection = pool.connection_class(**settings)
        return connection

    def ask(self, *command: Argument) -> asyncio.Future[Any]:
        answer = asyncio.get_running_loop().create_future()
        self._queue(command, answer)
        return answer

    def tell(self, *command: Argument) -> None:
        """Send a command whose loss does no harm."""
        self._queue(command, None)

    async def run(self, script: Script, keys: list[str], *arguments: Argument) -> Any:
        try:
            return await self.ask("EVALSHA", script.digest, len(keys), *keys, *arguments)
        except NoScriptError:
            return await self.ask("EVAL", script.source, len(keys), *keys, *arguments)

    async def close(self) -> None:
        if self._sender:
            await self._sender
        await self._connection.disconnect(nowait=True)
        await self.client.aclose()

    def _queue(self, command: Command, answer: asyncio.Future[Any] | None) -> None:
        self._waiting.append((_pack(command), answer))  # Here, a command that cannot be packed fails only its caller.
        self._sender = self._sender or asyncio.create_task(self._send_waiting())

    async def _send_waiting(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting, []
            results = await self._results([command for command, _ in batch])
            for (_, answer), result in zip(batch, results, strict=True):
                if answer and not answer.done():
                    (answer.set_exception if isinstance(result, RedisError) else answer.set_result)(result)
        self._sender = None

    async def _results(self, commands: list[bytes]) -> list[Any]:
        try:
            return await _exchange(self._connection, commands, TIMEOUT_SECONDS)
        except RedisError as fault:
            return [fault] * len(commands)


async def exchange(connection: AbstractConnection, commands: list[Command], seconds: float) -> list[Any]:
    """Send commands in one write, and read the result of each, which may be a `ResponseError`."""
    return await _exchange(connection, list(map(_pack, commands)), seconds)


async def _exchange(connection: AbstractConnection, commands: list[bytes], seconds: float) -> list[Any]:
    results: list[Any] = []
    loop, timeout = asyncio.get_running_loop(), asyncio.timeout(None)
    # The last second starts only when the loop runs: time that this process spent on a huge body is not Redis's.
    last_second = loop.call_later(seconds - 1, lambda: timeout.reschedule(loop.time() + 1))
    try:
        async with timeout:
            await connection.send_packed_command(b"".join(commands), check_health=False)
            for _ in commands:
                try:
                    results.append(await connection.read_response())
                except ResponseError as fault:
                    results.append(fault)
    except TimeoutError:
        await connection.disconnect(nowait=True)
        raise RedisTimeoutError("Redis did not answer") from None
    except RedisError:
        await connection.disconnect(nowait=True)
        raise
    finally:
        last_second.cancel()
    return results
