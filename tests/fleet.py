"""Real Kedge processes on loopback, for tests and benchmarks.

with Fleet(workers=2) as fleet:               # Or `async with`. Tests take `fleet` or `shared_fleet` instead.
    async with fleet.provider() as provider:  # A simulator at the address that PROVIDER stands for.
        ...                                   # Call fleet.url.
        fleet.restart(fleet.workers[0])
"""

import asyncio
import contextlib
import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from kedge.processes.private_redis import PrivateRedis, installed_server
from kedge.processes.supervisor import KEDGE, ProcessGroup
from kedge.processes.up import is_ready
from kedge.simulator.server import Simulator

ROOT = Path(__file__).parent.parent
REDIS_SERVER = installed_server()
START_SECONDS = 60
# Or a cloud's library that finds no credential asks the machine's metadata server for one.
NO_METADATA = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "AZURE_TOKEN_CREDENTIALS": "AzureCliCredential",
}
SIMULATED = """
[providers.anthropic]
base_url = "PROVIDER"

[providers.openai]
base_url = "PROVIDER/v1"
"""

_ports = random.Random()  # Unseeded, so that suites side by side do not collide.
_given = set()


def free_port():
    """A port below the kernel's ephemeral range, where no outgoing connection takes it before it is used."""
    while True:
        port = _ports.randrange(12000, 32000)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            if port not in _given:
                _given.add(port)
                return port


def clean_environment(home, **variables):
    """No key, base URL or proxy of this shell. Bytecode is cached, which halves the time that a role takes to start."""
    return {"PATH": os.environ["PATH"], "HOME": str(home), "PYTHONPATH": str(ROOT)} | NO_METADATA | variables


def wait_for(condition, seconds=START_SECONDS):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still false after {seconds} s: {condition}")
        time.sleep(0.02)
    return result


@dataclass(eq=False)
class Member:
    """One process of a fleet. It keeps its port and its log across restarts."""

    role: str
    command: list
    log: Path
    port: int | None = None
    process: subprocess.Popen = field(init=False, repr=False)

    @property
    def pid(self):
        return self.process.pid

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def alive(self):
        return self.process.poll() is None


class Fleet:
    """Nothing restarts by itself. Every role has a port, and so its own /readyz and /metrics.

    In the config, PROVIDER stands for `provider_url`. With no `redis_url` the fleet starts its own Redis, which has
    its AOF in `folder`; that is fakeredis if `volatile` is set or no Redis is installed.
    """

    def __init__(
        self, config=SIMULATED, *, edges=1, workers=1, aggregators=1, redis_url=None, volatile=False, env=None
    ):
        self.folder = Path(tempfile.mkdtemp(prefix="kedge-", dir="/tmp"))  # Short enough for a socket.
        self.provider_port = free_port()
        self.provider_url = f"http://127.0.0.1:{self.provider_port}"
        self.config_path = self.folder / "kedge.toml"
        self.configure(config)
        program = None if volatile else REDIS_SERVER
        self._private = None if redis_url else PrivateRedis(program, self.folder, self.folder / "socket")
        self.redis_url = redis_url or self._private.url
        self.env = clean_environment(
            self.folder, KEDGE_CONFIG=str(self.config_path), KEDGE_REDIS_URL=self.redis_url, KEDGE_SECRET="test-secret"
        ) | (env or {})
        self.members = []
        self._flags = ["--volatile"] if volatile else []
        self._roles = ["edge"] * edges + ["worker"] * workers + ["aggregator"] * aggregators
        self._group = ProcessGroup()

    edges = property(lambda self: self.of("edge"))
    workers = property(lambda self: self.of("worker"))
    aggregators = property(lambda self: self.of("aggregator"))
    redis = property(lambda self: self.of("redis")[0])
    url = property(lambda self: self.edges[0].url)
    pids = property(lambda self: [member.pid for member in self.members if member.alive])

    def of(self, role):
        return [member for member in self.members if member.role == role]

    def configure(self, config):
        """Write the config that processes started from now on will read."""
        self.config_path.write_text(config.replace('"PROVIDER', f'"{self.provider_url}'))

    def provider(self, model=None):
        return Simulator(model, self.provider_port)

    def logs(self, role=None):
        return "".join(member.log.read_text() for member in self.members if role in (None, member.role))

    def start(self):
        try:
            if self._private:
                self.wait(self._add("redis", self._private.command))
            for member in [self.spawn(role, wait=False) for role in self._roles]:
                self.wait(member)
        except BaseException:
            self.stop()
            raise
        return self

    def stop(self):
        self._group.kill()
        for member in self.members:
            member.process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def spawn(self, role, *, wait=True):
        port = free_port()
        member = self._add(role, [*KEDGE, role, "--port", str(port), *self._flags], port)
        return self.wait(member) if wait else member

    def kill(self, member, number=signal.SIGKILL):
        """Send a signal. Only SIGKILL is waited for, so that a test can watch a drain or a freeze."""
        member.process.send_signal(number)
        if number == signal.SIGKILL:
            member.process.wait()

    def restart(self, member, *, wait=True):
        """Kill a member if it still runs, and start it again."""
        self.kill(member)
        self._launch(member)
        return self.wait(member) if wait else member

    def wait(self, member):
        """Wait until a member is ready. An edge with no worker never is, so then it need only listen."""
        wait_for(lambda: not member.alive or self._ready(member))
        if not member.alive:
            raise RuntimeError(f"the {member.role} ended:\n{member.log.read_text()}")
        return member

    def _ready(self, member):
        if member.role == "redis":
            return self._private.answers()
        if member.role == "edge" and not any(worker.alive for worker in self.workers):
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", member.port)) == 0
        return is_ready(f"127.0.0.1:{member.port}")

    def _add(self, role, command, port=None):
        member = Member(role, command, self.folder / f"{role}-{len(self.members)}.log", port)
        self._launch(member)
        self.members.append(member)
        return member

    def _launch(self, member):
        with member.log.open("a") as log:
            member.process = self._group.spawn(member.command, self.env, log)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    async def __aenter__(self):
        return await asyncio.to_thread(self.start)

    async def __aexit__(self, *_):
        await asyncio.to_thread(self.stop)


def lone_redis(*, volatile=False):
    return Fleet(edges=0, workers=0, aggregators=0, volatile=volatile)
