"""`kedge up`: the whole gateway on one machine.

This process lives as long as the gateway and counts toward its memory, so it imports none of the roles' libraries.
"""

import contextlib
import fcntl
import http.client
import os
import signal
import subprocess
import tempfile
import threading
from pathlib import Path

import click

from kedge import options
from kedge.processes import data_folder
from kedge.processes.ports import check_port, local_address
from kedge.processes.private_redis import OLDEST_VERSION, PrivateRedis, installed_server
from kedge.processes.supervisor import KEDGE, LAST_GOOD_FD, Stopped, Supervisor, say

NO_REDIS = f"""\
No Redis {OLDEST_VERSION[0]} or later is installed, so Kedge runs on fakeredis, which forgets everything on exit.
Compression is off unless the config turns it on. To keep usage, batches and what providers were sent,
install Redis (`apt install redis-server` or `brew install redis`) and start Kedge again.
"""
READY = """\
Kedge is ready. Give your agent these:

  export ANTHROPIC_BASE_URL=http://{address}
  export OPENAI_BASE_URL=http://{address}/v1

Usage and cache hits: http://{address}/dashboard
"""
data_dir_option = options.from_environment(
    "--data-dir",
    envvar="KEDGE_DATA_DIR",
    type=click.Path(file_okay=False, path_type=Path),
    default=data_folder.default_path,
    show_default="~/.local/share/kedge",
    help="Where the private Redis's files, the usage database and the generated secret are kept.",
)
thrifty_option = options.from_environment(
    "--thrifty",
    envvar="KEDGE_THRIFTY",
    is_flag=True,
    help="Turn on every saving that loses nothing. One of them pays for pings, to keep a waiting cache warm.",
)


@click.command()
@options.config
@options.host
@options.edge_port
@click.option("--workers", type=click.IntRange(1, 256), default=1, metavar="N", help="How many workers to run.")
@data_dir_option
@options.redis(help="Use this Redis instead of starting a private one.")
@thrifty_option
@click.option("--while-locked", type=click.Path(exists=True), hidden=True)
def up(
    config_path: Path | None,
    host: str,
    port: int,
    workers: int,
    data_dir: Path,
    redis_url: str | None,
    thrifty: bool,
    while_locked: str | None,
) -> None:
    """Run the gateway: an edge, workers, an aggregator and Redis.

    A process that dies is restarted. Ctrl-C or SIGTERM lets open calls finish; a second one stops at once.
    SIGHUP, or `kedge reload`, applies a changed config.
    """
    # Children get these in their environment, since anyone on the machine can read a command line.
    env = os.environ | {"KEDGE_CONFIG": str(config_path or ""), "KEDGE_REDIS_URL": redis_url or ""}
    env["KEDGE_THRIFTY"] = str(int(thrifty))
    check_port(host, port)
    server = None if redis_url else installed_server()
    click.echo(_checked_savings(env, is_volatile=not redis_url and not server))
    with data_folder.claimed(data_dir) as folder, tempfile.TemporaryFile() as last_good:
        private = None if redis_url else PrivateRedis(server, folder.redis, folder.socket)
        env["KEDGE_SECRET"] = folder.secret
        env["KEDGE_DATA_DIR"] = str(folder.redis.parent)  # The aggregator keeps its database there.
        if private:
            env["KEDGE_REDIS_URL"] = private.url
        env[LAST_GOOD_FD] = str(last_good.fileno())
        supervisor = Supervisor(env, [last_good.fileno()])
        if while_locked:
            threading.Thread(target=_stop_when_unlocked, args=[while_locked], daemon=True).start()
        try:
            with contextlib.suppress(Stopped):
                _start(supervisor, private, host, port, workers)
                supervisor.watch()
            say("Stopping once open calls have finished. Press Ctrl-C again to stop at once.")
            supervisor.stop()
        finally:
            supervisor.kill()


def _stop_when_unlocked(path: str) -> None:
    """For `kedge run`. The lock is kept until this process ends, so a new run waits for that, and starts afresh."""
    fcntl.flock(os.open(path, os.O_WRONLY), fcntl.LOCK_EX)
    os.kill(os.getpid(), signal.SIGTERM)


def _checked_savings(env: dict[str, str], *, is_volatile: bool) -> str:
    """Exits if the config or Redis has a fault. Otherwise `kedge check` says so, and then which savings are on."""
    flags = ["--volatile"] if is_volatile else []
    checked = subprocess.run([*KEDGE, "check", *flags], env=env, stdout=subprocess.PIPE, text=True, check=False)
    if checked.returncode:
        raise click.exceptions.Exit(checked.returncode)
    return checked.stdout.partition("\n")[2]


def _start(supervisor: Supervisor, private: PrivateRedis | None, host: str, port: int, workers: int) -> None:
    flags = []
    if private:
        if not private.program:
            say(NO_REDIS)
            flags = ["--volatile"]
        supervisor.start({"Redis": private.command}, reloads=False)
        supervisor.wait_until(private.answers, f"Look for the cause above, or in {private.log}.")
    supervisor.start({"the aggregator": [*KEDGE, "aggregator", *flags]})
    supervisor.start({f"worker {number + 1}": [*KEDGE, "worker", *flags] for number in range(workers)})
    supervisor.start({"the edge": [*KEDGE, "edge", "--host", host, "--port", str(port), *flags]})
    address = local_address(host, port)
    supervisor.wait_until(lambda: is_ready(address), "Its message is above.")
    click.echo(READY.format(address=address))


def is_ready(address: str) -> bool:
    try:
        with contextlib.closing(http.client.HTTPConnection(address, timeout=1)) as connection:
            connection.request("GET", "/readyz")
            return connection.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False
