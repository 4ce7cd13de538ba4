"""HTTP to providers, within the limits on time and size."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator
from functools import cached_property, lru_cache
from urllib.request import getproxies, proxy_bypass

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from aiohttp.http import HttpProcessingError
from yarl import URL

from shared import keepalive, sse
from shared.config.limits import Limits
from shared.dialects import Dialect
from workers.pipeline.planning.headers import REPLY_HEADERS
from workers.transports.failure import Failure

CONNECT_SECONDS = 10
MOST_EVENT_BYTES = 24 << 20
_NOT_AN_HTTP_PROXY = "Kedge takes only HTTP proxies. Set HTTPS_PROXY to one, or name the provider's host in NO_PROXY."


class HttpResponse:
    """A provider's response, read within the limit on its size."""

    def __init__(self, dialect: Dialect, response: aiohttp.ClientResponse, most_bytes: float, sent_bytes: int) -> None:
        self._dialect = dialect
        self.sent_bytes = sent_bytes
        self._response = response
        self._left = most_bytes
        self.status = response.status
        self.content_type = response.content_type
        lowered = ((name.lower(), value) for name, value in response.headers.items())
        self.headers = {name: value for name, value in lowered if name in REPLY_HEADERS and value.isprintable()}

    async def events(self, opaque: re.Pattern[bytes] | None) -> AsyncIterator[list[sse.Event]]:
        reader = sse.Reader(opaque)
        while piece := await self._piece():
            yield reader.feed(piece)
            if reader.held >= MOST_EVENT_BYTES:
                raise _too_large(self._dialect, f"An event of the provider's passed {MOST_EVENT_BYTES >> 20} MB.")
        yield reader.close()

    async def failure(self) -> Failure:
        return Failure(self.status, await self.whole(), self.headers | {"content-type": self.content_type})

    async def pieces(self) -> AsyncIterator[bytes]:
        while piece := await self._piece():
            yield piece

    async def whole(self) -> bytes:
        return b"".join([piece async for piece in self.pieces()])

    async def finish(self) -> None:
        if not self._response.content.is_eof():
            with contextlib.suppress(TimeoutError, Failure):
                await asyncio.wait_for(self.whole(), 1)

    async def _piece(self) -> bytes:
        try:
            piece = await self._response.content.readany()
        except (TimeoutError, aiohttp.ClientError, HttpProcessingError) as fault:
            raise _failure(self._dialect, self._response.url, fault) from None
        self._left -= len(piece)
        if self._left < 0:
            raise _too_large(self._dialect, "The provider's reply passed Kedge's limits.reply_mb.", lasting=True)
        return piece


class _SentOnce(aiohttp.BytesPayload):
    """aiohttp would hold a request's body until the reply begins, which can take minutes."""

    async def write_with_length(self, writer: AbstractStreamWriter, content_length: int | None) -> None:
        await super().write_with_length(writer, content_length)
        self._value = b""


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
        connector = aiohttp.TCPConnector(limit=0, socket_factory=keepalive.new_socket)
        return aiohttp.ClientSession(connector=connector, timeout=timeout, cookie_jar=aiohttp.DummyCookieJar())

    async def close(self) -> None:
        await self._session.close()

    @contextlib.asynccontextmanager
    async def open(
        self,
        dialect: Dialect,
        url: str | URL,
        headers: dict[str, str],
        body: bytes | None,
        reader: type[HttpResponse] = HttpResponse,
    ) -> AsyncIterator[HttpResponse]:
        """POST the body, or GET without one. Any fault on the way, and any status but a success, is a `Failure`."""
        address, proxy = _route(url)
        if proxy and not proxy.startswith(("http://", "https://")):
            raise Failure.of(dialect, 502, _NOT_AN_HTTP_PROXY, lasting=True)
        sent_bytes = len(body or b"")
        method = "GET" if body is None else "POST"
        try:
            data = None if body is None else _SentOnce(body)
            del body
            sending = self._session.request(
                method, address, headers=headers, data=data, proxy=proxy, allow_redirects=False
            )
            async with sending as response:
                answer = reader(dialect, response, self._most_bytes, sent_bytes)
                if answer.status >= 400:
                    raise await answer.failure()
                if answer.status >= 300:
                    message = "The provider redirected the call. Correct its base_url in Kedge."
                    raise Failure.of(dialect, 502, message, lasting=True)
                yield answer
        except (TimeoutError, aiohttp.ClientError) as fault:
            raise _failure(dialect, address, fault) from None


def _failure(dialect: Dialect, address: URL, fault: Exception) -> Failure:
    if isinstance(fault, TimeoutError):
        failure = Failure.of(dialect, 504, f"The provider at {address.host} took too long.")
    else:
        failure = Failure.of(dialect, 502, f"The connection to {address.host} failed: {type(fault).__name__}.")
    failure.is_about_everyone = isinstance(fault, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
    return failure


def _too_large(dialect: Dialect, message: str, *, lasting: bool = False) -> Failure:
    failure = Failure.of(dialect, 502, message, lasting=lasting)
    failure.is_about_request = True
    return failure


@lru_cache(256)
def _route(url: str | URL) -> tuple[URL, str | None]:
    """aiohttp can read the proxy variables itself, but on a thread for every request, and without ALL_PROXY."""
    address = URL(url)
    proxies = getproxies()
    proxy = proxies.get(address.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(f"{address.host}:{address.port}"):
        return address, None
    return address, proxy if "://" in proxy else f"http://{proxy}"
