"""How many calls a second one Redis can carry: `python -m benchmarks.redis_limit`.

A fleet on a small machine runs out of CPU long before its Redis does. So a real fleet's commands are recorded, and
copies of them, each under keys of its own, are played to Redis as fast as it takes them. The copies come in long
pipelines, which is Redis at its best. The CPU that it used under the live fleet shows it at nearly its worst.

Redis has its AOF on and one replica, and is reached by TCP. The provider is simulated.
"""

import asyncio
import contextlib
import socket
import threading
import time
from functools import partial
from typing import NamedTuple

import aiohttp
import hiredis
from aiohttp import web

from benchmarks.load import CONFIG, EVENTS, call, conversation
from shared.redis import keys
from tests.fleet import Fleet, free_port
from tests.replicated import ReplicatedRedis

AGENTS = 12
CALLS = 60  # Of each agent.
SECONDS = 3
NOT_PLAYED = (b"SUBSCRIBE", b"CLIENT", b"INFO")
END = b"the end of a copy"


class Workload(NamedTuple):
    name: str
    history_bytes: int
    pause: float  # Between the events of a reply.


WORKLOADS = (
    Workload("1 KB one-offs, each reply at once", 0, 0),
    Workload("0.3 MB agents, each reply at once", 300_000, 0),
    Workload(f"0.3 MB agents, each reply in {len(EVENTS)} pieces", 300_000, 0.01),
)


async def answer(pause, request):
    await request.read()
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    for piece in EVENTS if pause else [b"".join(EVENTS)]:
        await asyncio.sleep(pause)
        await response.write(piece)
    return response


async def tap(port, commands, reader, writer):
    """Stand between a process and Redis, and note what the process sends."""

    async def pipe(source, sink, parser=None):
        with contextlib.closing(sink), contextlib.suppress(OSError):
            while data := await source.read(1 << 20):
                sink.write(data)
                if parser:
                    parser.feed(data)
                    commands.extend(iter(parser.gets, False))

    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
    await asyncio.gather(pipe(reader, far_writer, hiredis.Reader()), pipe(far_reader, writer))


def state_of(server):
    info = server.client.info()
    return {
        "cpu": info["used_cpu_sys_main_thread"] + info["used_cpu_user_main_thread"],
        "sent": info["total_net_input_bytes"],
        "kept": info["used_memory_dataset"],
        "keys": server.client.dbsize(),
    }


def since(server, before):
    return {name: value - before[name] for name, value in state_of(server).items()}


async def record(server, workload):
    """Every command of a fleet's life, and what the calls alone cost Redis."""

    async def agent(session, bodies):
        for body in bodies:
            await call(session, fleet.url, body)

    commands = []
    port = free_port()
    fleet = Fleet(CONFIG, workers=2, redis_url=f"redis://127.0.0.1:{port}")
    fleet.env["KEDGE_DATABASE_URL"] = f"sqlite:///{fleet.folder}/usage.sqlite"
    provider = web.ServerRunner(web.Server(partial(answer, workload.pause), access_log=None))
    await provider.setup()
    await web.TCPSite(provider, "127.0.0.1", fleet.provider_port).start()
    agents = [list(conversation(workload.history_bytes, CALLS, f"Task {n}.")) for n in range(AGENTS)]
    tapping = await asyncio.start_server(partial(tap, server.port, commands), "127.0.0.1", port)
    async with tapping, fleet, aiohttp.ClientSession() as session:
        before = state_of(server)
        await asyncio.gather(*(agent(session, bodies) for bodies in agents))
        await asyncio.sleep(1)  # For the aggregator.
        cost = since(server, before)
    await provider.cleanup()
    return commands, cost


def playable(commands):
    """One pipeline, in which no command blocks."""
    packed = []
    for command in commands:
        if b"BLOCK" in command:
            at = command.index(b"BLOCK")
            del command[at : at + 2]
        if command[0] not in NOT_PLAYED:
            packed.append(hiredis.pack_command(tuple(command)))
    return b"".join([*packed, hiredis.pack_command((b"ECHO", END))])


def drain(connection, ended):
    with contextlib.suppress(OSError):
        while data := connection.recv(1 << 20):
            if data.endswith(END + b"\r\n"):
                ended.release()


def play(server, commands):
    """Give the number of copies that Redis ran, and the seconds that they took."""
    pipeline = playable(commands)
    channels = hiredis.pack_command((b"SUBSCRIBE", *{each[1] for each in commands if each[0] == b"SUBSCRIBE"}))
    ended = threading.Semaphore(0)
    copies = 0
    seconds = 0
    address = ("127.0.0.1", server.port)
    with socket.create_connection(address) as sender, socket.create_connection(address) as listener:
        for connection in (sender, listener):
            threading.Thread(target=drain, args=[connection, ended], daemon=True).start()
        while seconds < SECONDS:
            copies += 1
            listener.sendall(renamed(channels, copies))
            copy = renamed(pipeline, copies)
            began = time.perf_counter()
            sender.sendall(copy)
            if not ended.acquire(timeout=60):
                raise TimeoutError("Redis did not finish a copy")
            seconds += time.perf_counter() - began
    return copies, seconds


def renamed(packed, number):
    """The new prefix is as long as the old, so the commands stay whole."""
    return packed.replace(keys.PREFIX.encode(), f"{number}:".zfill(len(keys.PREFIX)).encode())


def measure(server, workload):
    calls = AGENTS * CALLS
    commands, live = asyncio.run(record(server, workload))
    before = state_of(server)
    copies, seconds = play(server, commands)
    played = since(server, before)
    return {
        "commands a call": len(commands) / calls,
        "KB sent a call": live["sent"] / calls / 1000,
        "KB kept a call": live["kept"] / calls / 1000,
        "live, calls for each second of Redis's CPU": calls / live["cpu"],
        "played, calls a second": copies * calls / seconds,
        "played, percent of a core that Redis got": 100 * played["cpu"] / seconds,
        "played, calls for each second of Redis's CPU": copies * calls / played["cpu"],
        "played, percent of the fleet's keys that a copy left": 100 * played["keys"] / copies / before["keys"],
    }


def main():
    for workload in WORKLOADS:
        print(workload.name)
        with ReplicatedRedis() as redis:
            for name, figure in measure(redis.primary, workload).items():
                print(f"  {name}: {figure:.{0 if figure > 10 else 1}f}")


if __name__ == "__main__":
    main()
