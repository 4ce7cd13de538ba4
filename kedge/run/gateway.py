"""The gateway of a run: the one that answers, or else one that lasts until its last run has ended.

Each run holds a shared lock on one file, and a gateway that a run started stops when it can lock that file alone. So
the first agent may end before the second, and however they end, nothing is left running.
"""

import contextlib
import fcntl
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import click
from yarl import URL

from kedge.processes.ports import local_address
from kedge.processes.supervisor import KEDGE, TICK_SECONDS, say
from kedge.processes.up import NO_REDIS, is_ready
from shared.server.role import is_loopback


@contextlib.contextmanager
def held(url: str, data_dir: Path, up_options: Sequence[str]) -> Iterator[bool]:
    """Gives whether this run started the gateway. One on another machine is only ever used."""
    try:
        address = URL(url)
    except ValueError:
        raise click.ClickException("--url: give an address such as http://127.0.0.1:8484.") from None
    host = address.host or ""
    if not (address.scheme == "http" and address.port and is_loopback(host)):
        yield False
        return
    folder = data_dir.expanduser().absolute()
    runs_path = folder / f"runs-{address.port}"
    with _locked(runs_path, fcntl.LOCK_SH):
        with _locked(folder / f"start-{address.port}", fcntl.LOCK_EX):
            is_new = not _listens(host, address.port)
            if is_new:
                where = ["--host", host, "--port", str(address.port), "--data-dir", str(folder)]
                command = [*KEDGE, "up", *where, *up_options, "--while-locked", str(runs_path)]
                _start(command, local_address(host, address.port), folder / "run.log")
        yield is_new


def _locked(path: Path, mode: int) -> IO[str]:
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        file = path.open("a")
    except OSError as fault:
        raise click.ClickException(
            f"Cannot write in {path.parent}: {fault.strerror}. Give another --data-dir."
        ) from None
    fcntl.flock(file, mode)
    return file


def _listens(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), timeout=5).close()
    except OSError:
        return False
    return True


def _start(command: Sequence[str], address: str, log: Path) -> None:
    """In a session of its own, so that neither Ctrl-C nor closing this terminal takes it from other runs."""
    say(f"Starting Kedge at http://{address}, for as long as an agent runs. Its log is {log}.")
    with log.open("w") as output:
        up = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True)
    while not is_ready(address):
        if up.poll() is not None:
            raise click.ClickException(f"The gateway did not start.\n{log.read_text().strip()}")
        time.sleep(TICK_SECONDS)
    if NO_REDIS in log.read_text():
        say(NO_REDIS)
