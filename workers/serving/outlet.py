"""Where a provider's reply leaves for the sink."""

import asyncio

from shared import sse
from workers.sink import Sink


class Outlet:
    """The way to the client. What opens a reply waits here: until it is sent, another target can take over."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._waiting: list[bytes] = []
        self._opening: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self.status = 0
        self.headers: dict[str, str] = {}
        self.is_open = False

    def add(self, events: list[sse.Event]) -> None:
        self._waiting += [event.encode() for event in events]

    async def flush(self, ending: bytes | None = None) -> None:
        data = self._take() + (ending or b"")
        if not data and ending is None:
            return
        if self._opening:
            await self._opening
        is_first = not self.is_open
        self.is_open = True
        await self._send(data, is_first=is_first, last=ending is not None)

    def open_after(self, seconds: float) -> None:
        self._timer = self._timer or asyncio.get_running_loop().call_later(seconds, self._open)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._opening:
            self._opening.cancel()

    def _open(self) -> None:
        if self._waiting and not self.is_open:
            self.is_open = True
            self._opening = asyncio.create_task(self._send(self._take(), is_first=True, last=False))

    def _take(self) -> bytes:
        data = b"".join(self._waiting)
        self._waiting.clear()
        return data

    async def _send(self, data: bytes, *, is_first: bool, last: bool) -> None:
        if is_first:
            return await self._sink.send(data, last=last, status=self.status, headers=self.headers)
        return await self._sink.send(data, last=last)
