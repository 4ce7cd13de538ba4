"""TCP keepalive, so that a NAT keeps a quiet connection, and a peer that has vanished is noticed within a minute."""

import socket
from typing import Any

_SECONDS = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 10}  # The first two are Linux's and macOS's name.
OPTIONS = {getattr(socket, name): value for name, value in _SECONDS.items() if hasattr(socket, name)}
OPTIONS[socket.TCP_KEEPCNT] = 3


def turn_on(connection: socket.socket) -> None:
    """A listening socket passes this on to the connections that it accepts."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in OPTIONS.items():
        connection.setsockopt(socket.IPPROTO_TCP, option, value)


def new_socket(address_info: tuple[Any, ...]) -> socket.socket:
    """A `socket_factory` for aiohttp."""
    connection = socket.socket(*address_info[:3])
    turn_on(connection)
    return connection
