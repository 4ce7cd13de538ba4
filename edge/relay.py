"""Writes a call's frames to its client. A reply that breaks ends in the dialect's error, never in a normal stop."""

import asyncio
import contextlib

from aiohttp import web
from redis.exceptions import RedisError

from edge.dispatch import Call, Dispatcher
from shared import dialects
from shared.config import Limits
from shared.dialects import Refusal
from shared.protocol import Frame
from shared.store import refusal_for

STREAM_HEADERS = {"content-type": "text/event-stream", "cache-control": "no-cache", "x-accel-buffering": "no"}


class Relay:
    def __init__(self, request: web.Request, dispatcher: Dispatcher, call: Call, limits: Limits) -> None:
        self._request, self._dispatcher, self._call, self._limits = request, dispatcher, call, limits
        self._dialect = call.envelope.dialect

    async def respond(self) -> web.StreamResponse:
        # A keep-alive commits the reply to a 200, so the provider's own status and headers get longer to come.
        head = await self._dispatcher.next_frame(self._call, 2 * self._limits.keep_alive_seconds)
        while not head and not self._call.stream:
            head = await self._next()
        if head and head.headers.get("content-type") != STREAM_HEADERS["content-type"]:
            return web.Response(status=head.status, headers=head.headers, body=await self._whole(head))
        response = web.StreamResponse(headers=(head.headers if head else {}) | STREAM_HEADERS)
        with contextlib.suppress(ConnectionError):
            await response.prepare(self._request)
            await self._stream(response, head)
        return response

    async def _next(self) -> Frame | None:
        return await self._dispatcher.next_frame(self._call, self._limits.keep_alive_seconds)

    async def _whole(self, frame: Frame) -> bytes:
        pieces = [frame.data]
        while not frame.last:
            if following := await self._next():
                frame = following
                pieces.append(frame.data)
        return b"".join(pieces)

    async def _stream(self, response: web.StreamResponse, frame: Frame | None) -> None:
        between_events = True
        try:
            while True:
                if frame and frame.status >= 300:
                    raise Refusal(frame.status, dialects.error_message(await self._whole(frame)))
                if frame:
                    between_events = frame.data.endswith(b"\n\n")
                    await self._write(response, frame.data, last=frame.last)
                    if frame.last:
                        return
                elif between_events:
                    await self._write(response, dialects.KEEP_ALIVES[self._dialect])
                frame = await self._next()
        except (Refusal, RedisError) as fault:
            refusal = fault if isinstance(fault, Refusal) else refusal_for(fault)
            await self._write(response, (b"" if between_events else b"\n\n") + refusal.event(self._dialect), last=True)

    async def _write(self, response: web.StreamResponse, data: bytes, *, last: bool = False) -> None:
        try:
            async with asyncio.timeout(self._limits.slow_client_seconds):
                await (response.write_eof(data) if last else response.write(data))
        except TimeoutError:
            slow = Refusal(408, "The client did not read the reply in time.")
            if not last:
                self._call.fail("slow-client", slow)
                self._dispatcher.cancel(self._call)
                raise slow from None
            if transport := self._request.transport:
                transport.abort()  # Closing would wait for the client to take what is buffered.
            raise ConnectionResetError from None
