"""The address that a process listens on."""

import errno
import socket

import click


def check_port(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except (OSError, TypeError) as fault:
        if getattr(fault, "errno", None) == errno.EADDRINUSE:
            raise click.ClickException(f"Port {port} is in use. Stop what uses it, or give another --port.") from None
        raise click.ClickException(f"Cannot listen on {host}:{port}: {fault}\nGive another --host or --port.") from None


def local_address(host: str, port: int) -> str:
    """Where a client on this machine finds a server that listens on `host`."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
