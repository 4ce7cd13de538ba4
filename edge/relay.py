"""Writes a call's frames to its client. A reply that breaks ends in the dialect's error, never in a normal stop."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from aiohttp import web
from redis.exceptions import RedisError

from edge.dispatch import Dispatcher
from edge.pending import Pending
from shared import sse
from shared.config.limits import Limits
from shared.dialects import RESPONSES
from shared.dialects.errors import Refusal
from shared.queue.protocol import LARGE_BODY_BYTES, WINDOW_BYTES, Frame
from shared.redis.faults import refusal_for

STREAM_HEADERS = {"content-type": "text/event-stream", "cache-control": "no-cache", "x-accel-buffering": "no"}


class Relay:
    def __init__(self, request: web.Request, dispatcher: Dispatcher, call: Pending, limits: Limits) -> None:
        self._request = request
        self._dispatcher = dispatcher
        self._call = call
        self._limits = limits
        self._dialect = call.envelope.dialect
        self._has_opened = False
        self._timer: asyncio.TimerHandle

    async def respond(self) -> web.StreamResponse:
        # A keep-alive commits the reply to a 200, so the provider's own status and headers get longer to come.
        head = await self._dispatcher.next_frame(self._call, 2 * self._limits.keep_alive_seconds)
        while not head and not self._call.stream:
            head = await self._next()
        if head and not _opens_stream(head):
            if head.size > LARGE_BODY_BYTES:
                return await self._pass_on(head)
            return await self._respond_whole(head, await self._whole(head))
        if head and head.last:  # The whole stream is here, and can go in one write.
            return await self._at_once(web.Response(headers=head.headers | STREAM_HEADERS, body=head.data))
        response = web.StreamResponse(headers=(head.headers if head else {}) | STREAM_HEADERS)
        with contextlib.suppress(ConnectionError):
            await response.prepare(self._request)
            await self._stream(response, head)
        return response

    async def _respond_whole(self, head: Frame, body: bytes) -> web.StreamResponse:
        if len(body) <= WINDOW_BYTES:
            return await self._at_once(web.Response(status=head.status, headers=head.headers, body=body))
        response = web.StreamResponse(status=head.status, headers=head.headers)
        response.content_length = len(body)
        with contextlib.suppress(ConnectionError):
            await response.prepare(self._request)
            await self._write(response, body, last=True)
        return response

    async def _pass_on(self, head: Frame) -> web.StreamResponse:
        """A reply too large to gather. If it breaks, the connection ends short of its length."""
        response = web.StreamResponse(status=head.status, headers=head.headers)
        response.content_length = head.size
        try:
            await response.prepare(self._request)
            async for frame in self._frames(head):
                await self._write(response, frame.data, last=frame.last)
        except (Refusal, RedisError, ConnectionError):
            if self._request.transport:
                self._request.transport.abort()
        return response

    async def _at_once(self, response: web.Response) -> web.Response:
        """The client need not wait while the call is counted and logged."""
        with contextlib.suppress(ConnectionError):
            await response.prepare(self._request)
            await response.write_eof()
        return response

    async def _next(self) -> Frame | None:
        return await self._dispatcher.next_frame(self._call, self._limits.keep_alive_seconds)

    async def _frames(self, frame: Frame) -> AsyncIterator[Frame]:
        """This one, and all that follow."""
        yield frame
        while not frame.last:
            if following := await self._next():
                frame = following
                yield frame

    async def _whole(self, head: Frame) -> bytes:
        return b"".join([frame.data async for frame in self._frames(head)])

    async def _stream(self, response: web.StreamResponse, frame: Frame | None) -> None:
        events = bytearray()  # A large event spans frames. It is held until whole, so that an error can follow.
        try:
            while True:
                if not frame:
                    await self._write(response, self._keep_alive())
                elif frame.status and not _opens_stream(frame):
                    raise Refusal.of(frame.status, await self._whole(frame))
                else:
                    self._has_opened = True
                    events += frame.data
                    if frame.last:
                        return await self._write(response, bytes(events), last=True)
                    if (end := events.rfind(b"\n\n", -len(frame.data) - 1)) >= 0:
                        await self._write(response, bytes(events[: end + 2]))
                        del events[: end + 2]
                frame = await self._next()
        except (Refusal, RedisError) as fault:
            refusal = fault if isinstance(fault, Refusal) else refusal_for(fault)
            self._dispatcher.cancel(self._call)
            await self._write(response, refusal.event(self._dialect), last=True)

    def _keep_alive(self) -> bytes:
        """Only an event resets Codex's idle timer, but OpenAI's SDKs raise on one before `response.created`."""
        is_sdk = "x-stainless-lang" in self._request.headers
        if self._dialect is RESPONSES and is_sdk and not self._has_opened:
            return sse.COMMENT
        return self._dialect.keep_alive

    async def _write(self, response: web.StreamResponse, data: bytes, *, last: bool = False) -> None:
        # Timers, since aiohttp cannot write again on a connection where a write was cancelled.
        self._timer = asyncio.get_running_loop().call_later(self._limits.slow_client_seconds, self._on_slow_client)
        try:
            await (response.write_eof(data) if last else response.write(data))
        finally:
            self._timer.cancel()

    def _on_slow_client(self) -> None:
        """Stop the provider now, and give the client as long again to read up to the error."""
        self._call.fail("slow-client", Refusal(408, "The client did not read the reply in time."))
        self._dispatcher.cancel(self._call)
        if transport := self._request.transport:  # Closing it would wait for the client to take what is buffered.
            self._timer = asyncio.get_running_loop().call_later(self._limits.slow_client_seconds, transport.abort)


def _opens_stream(head: Frame) -> bool:
    return head.status < 300 and head.headers.get("content-type") == STREAM_HEADERS["content-type"]
