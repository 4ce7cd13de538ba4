"""fakeredis on a Unix socket, for machines with no Redis: `python -m kedge.processes.memory_redis SOCKET`.

fakeredis's own server knows only TCP, and polls: each published message waits for up to 10 ms. This one leans on
its internals instead, which is why pyproject.toml holds it to one minor version.
"""

import asyncio
import sys
from typing import Any, cast

import hiredis
import redis
import uvloop
from fakeredis import FakeServer
from fakeredis._helpers import SimpleError, SimpleString
from fakeredis.aioredis import AsyncFakeSocket

SWEEP_SECONDS = 60


class Session(AsyncFakeSocket):
    """One client's commands, which wait their turn while one of them blocks."""

    def __init__(self, server: FakeServer, transport: asyncio.Transport) -> None:
        super().__init__(server, 0, client_class=redis.Redis)
        self.transport = transport
        self.commands = hiredis.Reader()

    def resume(self) -> None:
        self._paused = False
        while not (self._paused or self._killed) and (command := self.commands.gets()) is not False:
            self._process_command(command)

    def put_response(self, msg: Any) -> None:
        if not self.transport.is_closing():
            self.transport.write(encode(msg))

    def _decode_result(self, result: Any) -> Any:
        return result  # fakeredis would drop the codes of errors, such as NOSCRIPT.

    def receive(self, data: bytes) -> None:
        self.commands.feed(data)
        if not self._paused:
            self.resume()

    def hang_up(self) -> None:
        self._unblock_reason = b"timeout"  # Or a dead client's blocked read would take the next ticket.
        self.kill()


class Connection(asyncio.Protocol):
    def __init__(self, server: FakeServer) -> None:
        self.server = server

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.session = Session(self.server, cast(asyncio.Transport, transport))

    def data_received(self, data: bytes) -> None:
        self.session.receive(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self.session.hang_up()


def encode(reply: Any) -> bytes:
    match reply:
        case bytes():
            return b"$%d\r\n%b\r\n" % (len(reply), reply)
        case int():
            return b":%d\r\n" % reply
        case None:
            return b"$-1\r\n"
        case list() | tuple():
            return b"*%d\r\n%b" % (len(reply), b"".join(map(encode, reply)))
        case SimpleString():
            return b"+%b\r\n" % reply.value
        case SimpleError():
            return b"-%b\r\n" % " ".join(reply.value.splitlines()).encode()
        case str() | float():
            return encode(str(reply).encode())
    raise TypeError(f"no RESP2 form for {type(reply).__name__}")


async def serve(path: str) -> None:
    server = FakeServer()
    async with await asyncio.get_running_loop().create_unix_server(lambda: Connection(server), path):
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            len(server.dbs[0])  # fakeredis frees expired keys only when it counts or reads them.


if __name__ == "__main__":
    uvloop.run(serve(sys.argv[1]))
