"""HTTP to providers, and their faults as one kind of error."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator, Mapping
from email.utils import parsedate_to_datetime
from functools import lru_cache
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from shared import wire
from shared.config.settings import Limits
from shared.dialects import Dialect, error_body
from workers.sink import JSON

CONNECT_SECONDS = 10
_PASSED_HEADERS = (
    *("retry-after", "x-should-retry", "request-id", "x-request-id", "x-ratelimit-"),
    *("anthropic-", "openai-", "x-codex-"),
)
_LASTING = (b"enforced_spend_limit_reached", b"insufficient_quota", b"Request too large for")


class Failure(Exception):
    """An attempt that gave no reply, as the provider's own error or one in its dialect."""

    def __init__(self, status: int, body: bytes, headers: Mapping[str, str], *, answered: bool = True) -> None:
        self.status = status
        self.body = body
        self.headers = JSON | dict(headers)
        self.answered = answered
        self.may_work_elsewhere = status in (408, 429) or status >= 500
        # A timeout has had its wait, and a spending cap does not lift.
        hopeless = headers.get("x-should-retry") == "false" or any(sign in body for sign in _LASTING)
        self.may_work_again = self.may_work_elsewhere and not hopeless and (answered or status != 504)

    @classmethod
    def of(cls, dialect: Dialect, status: int, message: str, *, lasting: bool = False) -> "Failure":
        headers = {"x-should-retry": "false"} if lasting else {}
        return cls(status, wire.dumps(error_body(dialect, status, message)), headers, answered=False)

    @property
    def retry_after(self) -> float | None:
        milliseconds = self.headers.get("retry-after-ms")
        value = self.headers.get("retry-after", "")
        with contextlib.suppress(ValueError):
            seconds = float(milliseconds) / 1000 if milliseconds else float(value)
            return max(0, seconds) if math.isfinite(seconds) else None
        with contextlib.suppress(ValueError):
            return max(0, parsedate_to_datetime(value).timestamp() - time.time())
        return None


class Answer:
    """A provider's response, read within the limit on its size."""

    def __init__(self, response: aiohttp.ClientResponse, most_bytes: float) -> None:
        self._response = response
        self._left = most_bytes
        self.status = response.status
        self.content_type = response.content_type
        lowered = ((name.lower(), value) for name, value in response.headers.items())
        self.headers = {
            name: value for name, value in lowered if name.startswith(_PASSED_HEADERS) and value.isprintable()
        }

    async def piece(self) -> bytes:
        piece = await self._response.content.readany()
        self._left -= len(piece)
        if self._left < 0:
            raise _TooLong
        return piece

    async def whole(self) -> bytes:
        pieces = []
        while piece := await self.piece():
            pieces.append(piece)
        return b"".join(pieces)

    async def finish(self) -> None:
        """Wait a moment for the end of the response: only then can its connection be used again."""
        if not self._response.content.is_eof():
            with contextlib.suppress(TimeoutError, aiohttp.ClientError, _TooLong):
                await asyncio.wait_for(self.whole(), 1)


class _TooLong(Exception):
    pass


class Upstream:
    def __init__(self, limits: Limits) -> None:
        self._most_bytes = limits.reply_mb * 2**20
        timeout = aiohttp.ClientTimeout(
            total=limits.reply_seconds, sock_connect=CONNECT_SECONDS, sock_read=limits.provider_silence_seconds
        )
        connector = aiohttp.TCPConnector(limit=0)
        self.session = aiohttp.ClientSession(connector=connector, timeout=timeout, cookie_jar=aiohttp.DummyCookieJar())

    @contextlib.asynccontextmanager
    async def open(
        self, dialect: Dialect, url: str, headers: dict[str, str], body: bytes | None
    ) -> AsyncIterator[Answer]:
        """POST the body, or GET without one. Any fault on the way, and any status but a success, is a `Failure`."""
        address, proxy = _route(url)
        method = "GET" if body is None else "POST"
        try:
            sending = self.session.request(
                method, address, headers=headers, data=body, proxy=proxy, allow_redirects=False
            )
            async with sending as response:
                answer = Answer(response, self._most_bytes)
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
