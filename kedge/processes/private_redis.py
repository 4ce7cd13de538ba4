"""The Redis that `kedge up` starts for itself. It has no TCP port, only a socket in a folder closed to others."""

import re
import shutil
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

OLDEST_VERSION = (7, 0)


def installed_server() -> str | None:
    for program in filter(None, map(shutil.which, ("redis-server", "valkey-server"))):
        said = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
        if (version := re.search(r"v=(\d+)\.(\d+)", said)) and tuple(map(int, version.groups())) >= OLDEST_VERSION:
            return program
    return None


@dataclass(frozen=True)
class PrivateRedis:
    program: str | None  # None for fakeredis.
    folder: Path
    socket_path: Path

    @property
    def url(self) -> str:
        return f"unix://{quote(str(self.socket_path))}"

    @property
    def log(self) -> Path:
        return self.folder / "redis.log"

    @property
    def command(self) -> list[str]:
        if not self.program:
            return [sys.executable, "-P", "-m", "kedge.processes.memory_redis", str(self.socket_path)]
        settings = {
            "port": 0,
            "unixsocket": self.socket_path,
            "unixsocketperm": 600,
            "dir": self.folder,
            "logfile": self.log,
            "loglevel": "warning",
            "appendonly": "yes",
            "save": "",
            "maxmemory-policy": "noeviction",
            "client-output-buffer-limit": "pubsub 512mb 0 0",  # The default 32 MB is a few hundred replies at once.
        }
        return [self.program, *(word for name, value in settings.items() for word in (f"--{name}", str(value)))]

    def answers(self) -> bool:
        """False while it is still loading its data, too."""
        try:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.settimeout(1)
                connection.connect(str(self.socket_path))
                connection.sendall(b"*1\r\n$4\r\nPING\r\n")
                return connection.recv(64).startswith(b"+PONG")
        except OSError:
            return False
