"""Where a call's reply goes: to an edge, or into memory."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from shared.dialects import Dialect
from shared.dialects.errors import Refusal, unavailable
from shared.wire import JSON


class Sink(Protocol):
    def started(self, stream: bool) -> None:
        """The request is sound, and a provider may be called."""

    async def confirm(self) -> None:
        """Asked just before each request to a provider, which may come after a wait. Raises `Refusal` to stop it."""

    def lightened(self) -> None:
        """The call holds its body no longer."""

    async def send(self, data: bytes, *, last: bool, status: int = 0, headers: dict[str, str] | None = None) -> None:
        """The next part of the reply. The first has the status and headers."""


@dataclass
class Collected:
    status: int = 0
    headers: dict[str, str] = field(default_factory=dict)
    body: bytearray = field(default_factory=bytearray)
    is_wanted: Callable[[], bool] = field(default=lambda: True)

    def started(self, stream: bool) -> None:
        """Nobody waits to hear."""

    async def confirm(self) -> None:
        if not self.is_wanted():
            raise unavailable("The call is not wanted now.")

    def lightened(self) -> None:
        """Nothing was counted."""

    async def send(self, data: bytes, *, last: bool, status: int = 0, headers: dict[str, str] | None = None) -> None:
        self.status = self.status or status
        self.headers = self.headers or headers or {}
        self.body += data


async def refuse(sink: Sink, dialect: Dialect, refusal: Refusal) -> None:
    await sink.send(refusal.body(dialect), last=True, status=refusal.status, headers=JSON | refusal.headers)
