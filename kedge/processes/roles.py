"""`kedge edge`, `kedge worker` and `kedge aggregator`: one role in one process."""

import contextlib
import os
import pkgutil
import resource
import threading
from pathlib import Path

import click

from kedge import options
from kedge.processes.check import check_credentials, check_redis
from kedge.processes.config_source import ConfigSource
from kedge.processes.ports import check_port
from kedge.processes.supervisor import LAST_GOOD_FD
from shared.server import role

EXIT_SECONDS = 2
PROBE_PORT = options.port(help="Serve /healthz, /readyz and /metrics on this port.")


def _command(name: str, serve: str, description: str) -> click.Command:
    @click.command(name, help=description, epilog="Set the same KEDGE_SECRET for every process of a fleet.")
    @options.config
    @options.redis(envvar=["KEDGE_REDIS_URL", "REDIS_URL"], help="The fleet's Redis. Required.")
    @options.host
    @(options.edge_port if name == "edge" else PROBE_PORT)
    @click.option("--volatile", is_flag=True, hidden=True)  # How `kedge up` says that its Redis is fakeredis.
    def command(config_path: Path | None, redis_url: str | None, host: str, port: int | None, volatile: bool) -> None:
        if not redis_url:
            raise click.UsageError("Give --redis URL or set KEDGE_REDIS_URL. `kedge up` starts a Redis of its own.")
        launch = role.Launch(redis_url, host, port, volatile, os.environ.get("KEDGE_SECRET") or None)
        source = ConfigSource(name, config_path, launch)
        config = source.first()
        if port:
            check_port(host, port)
        if name == "worker" and LAST_GOOD_FD not in os.environ:  # `kedge up` has checked for its children.
            check_credentials(config)
        check_redis(redis_url)
        allow_many_sockets()
        role.run(name, pkgutil.resolve_name(serve), config, launch, source.read)
        _exit_soon()

    return command


def _exit_soon() -> None:
    """Python waits for its threads, and one may be waiting on a frozen database. The role's work is done."""
    timer = threading.Timer(EXIT_SECONDS, os._exit, [0])
    timer.daemon = True
    timer.start()


def allow_many_sockets() -> None:
    """Each open stream takes a descriptor, and shells allow as few as 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        wanted = 65536 if hard == resource.RLIM_INFINITY else hard
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


edge = _command("edge", "edge.app:serve", "Run an edge, which takes clients' calls and relays the replies.")
worker = _command("worker", "workers.worker:serve", "Run a worker, which prepares calls and sends them to providers.")
aggregator = _command("aggregator", "workers.aggregator:serve", "Run an aggregator, which adds up usage.")
