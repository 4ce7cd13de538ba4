"""Reads request bodies, within a limit on each, on all together and on the large ones together."""

import asyncio
import contextlib

from aiohttp import web
from aiohttp.http import HttpProcessingError

from shared.config.limits import Limits
from shared.dialects.errors import Refusal, not_json, unavailable
from shared.queue.allowance import Allowance
from shared.queue.protocol import LARGE_BODY_BYTES, MAX_BODY_BYTES
from shared.server.access import CALLER

FIRST_BYTES = 64 << 10  # Reserved for a body of unknown size, until it outgrows them.


class Bodies:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._all = Allowance(limits.bodies_bytes)
        self._large = Allowance(limits.large_bodies_bytes)

    async def read(self, request: web.Request, held: contextlib.ExitStack) -> bytes:
        """The inflated body. It counts against the allowances until `held` is closed."""
        if request.content_type != "application/json":
            raise not_json()
        _check_size(request.content_length or 0)
        known = "content-encoding" not in request.headers and request.content_length
        tenant = request[CALLER].tenant
        pieces = []
        size = 0
        is_large = False
        reserved = await self._reserve(self._all, min(known or FIRST_BYTES, LARGE_BODY_BYTES), tenant)
        try:
            while piece := await self._next_piece(request):
                pieces.append(piece)
                size += len(piece)
                _check_size(size)
                if reserved < min(size, LARGE_BODY_BYTES):
                    reserved += await self._reserve(self._all, LARGE_BODY_BYTES - reserved, tenant)
                if size > LARGE_BODY_BYTES and not is_large:
                    most = await self._reserve(self._large, known or MAX_BODY_BYTES, tenant)
                    held.callback(self._large.give, most, tenant)
                    is_large = True
        finally:
            self._all.keep(size, reserved, tenant, held)
        return b"".join(pieces)

    async def _next_piece(self, request: web.Request) -> bytes:
        try:
            if request.content.is_eof():  # All of it is here, so no timer is needed.
                return request.content.read_nowait()
            async with asyncio.timeout(self._limits.slow_client_seconds):
                return await request.content.readany()
        except TimeoutError:
            raise Refusal(408, "The request body stopped arriving.") from None
        except (web.RequestPayloadError, HttpProcessingError):
            raise Refusal(400, "The body is cut short, or does not match its content-encoding.") from None

    async def _reserve(self, room: Allowance, size: int, tenant: str) -> int:
        try:
            await room.take(size, tenant, self._limits.queue_wait_seconds)
        except TimeoutError:
            raise unavailable("Kedge is holding as many bytes of requests as it may.") from None
        return size


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise Refusal(413, f"The request is larger than {MAX_BODY_BYTES >> 20} MB.", code="request_too_large")
