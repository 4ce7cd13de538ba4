"""HTTP to providers, within the limits on time and size."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator
from functools import cached_property, lru_cache
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from shared import sse
from shared.config.limits import Limits
from shared.dialects import Dialect
from workers.transports.failure import Failure

CONNECT_SECONDS = 10
MOST_EVENT_BYTES = 24 << 20
_PASSED_HEADERS = (
    *("retry-after", "x-should-retry", "request-id", "x-request-id", "x-ratelimit-"),
    *("anthropic-", "openai-", "x-codex-"),
)


class HttpResponse:
    """A provider's response, read within the limit on its size."""

    def __init__(self, response: aiohttp.ClientResponse, most_bytes: float, sent_bytes: int) -> None:
        self.sent_bytes = sent_bytes
        self._response = response
        self._left = most_bytes
        self.status = response.status
        self.content_type = response.content_type
        lowered = ((name.lower(), value) for name, value in response.headers.items())
        self.headers = {
            name: value for name, value in lowered if name.startswith(_PASSED_HEADERS) and value.isprintable()
        }

    async def events(self, opaque: re.Pattern[bytes] | None) -> AsyncIterator[list[sse.Event]]:
        reader = sse.Reader(opaque)
        while reader.held < MOST_EVENT_BYTES and (piece := await self._piece()):
            yield reader.feed(piece)

    async def pieces(self) -> AsyncIterator[bytes]:
        while piece := await self._piece():
            yield piece

    async def whole(self) -> bytes:
        return b"".join([piece async for piece in self.pieces()])

    async def finish(self) -> None:
        if not self._response.content.is_eof():
            with contextlib.suppress(TimeoutError, aiohttp.ClientError, _TooLong):
                await asyncio.wait_for(self.whole(), 1)

    async def _piece(self) -> bytes:
        piece = await self._response.content.readany()
        self._left -= len(piece)
        if self._left < 0:
            raise _TooLong
        return piece


class _TooLong(Exception):
    pass


class HttpClient:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._most_bytes = limits.reply_mb * 2**20

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        limits = self._limits
        timeout = aiohttp.ClientTimeout(
            total=limits.reply_seconds, sock_connect=CONNECT_SECONDS, sock_read=limits.provider_silence_seconds
        )
        connector = aiohttp.TCPConnector(limit=0)
        return aiohttp.ClientSession(connector=connector, timeout=timeout, cookie_jar=aiohttp.DummyCookieJar())

    async def close(self) -> None:
        await self._session.close()

    @contextlib.asynccontextmanager
    async def open(
        self, dialect: Dialect, url: str, headers: dict[str, str], body: bytes | None
    ) -> AsyncIterator[HttpResponse]:
        """POST the body, or GET without one. Any fault on the way, and any status but a success, is a `Failure`."""
        address, proxy = _route(url)
        sent_bytes = len(body or b"")
        method = "GET" if body is None else "POST"
        try:
            sending = self._session.request(
                method, address, headers=headers, data=body, proxy=proxy, allow_redirects=False
            )
            del body  # A long stream need not hold its request twice.
            async with sending as response:
                answer = HttpResponse(response, self._most_bytes, sent_bytes)
                if answer.status >= 400:
                    raise Failure(
                        answer.status, await answer.whole(), answer.headers | {"content-type": answer.content_type}
                    )
                if answer.status >= 300:
                    message = "The provider redirected the call. Correct its base_url in Kedge."
                    raise Failure.of(dialect, 502, message, lasting=True)
                yield answer
        except _TooLong:
            raise Failure.of(
                dialect, 502, "The provider's reply passed Kedge's limits.reply_mb.", lasting=True
            ) from None
        except TimeoutError:
            raise Failure.of(dialect, 504, f"The provider at {address.host} took too long.") from None
        except aiohttp.ClientError as fault:
            raise Failure.of(
                dialect, 502, f"The connection to {address.host} failed: {type(fault).__name__}."
            ) from None


@lru_cache(256)
def _route(url: str) -> tuple[URL, str | None]:
    """aiohttp can read the proxy variables itself, but does so on a thread for every request."""
    address = URL(url)
    return address, None if proxy_bypass(address.host or "") else getproxies().get(address.scheme)
