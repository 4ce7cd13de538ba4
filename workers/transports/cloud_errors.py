"""A cloud words errors in its own way, even where it speaks its client's dialect."""

import re
from collections.abc import AsyncIterator

import aiohttp

from shared import sse, wire
from shared.dialects import MESSAGES, RESPONSES, Dialect
from shared.dialects.errors import Refusal, error_body, error_event
from workers.pipeline.translate.errors import ReplyFailed
from workers.transports.failure import Failure
from workers.transports.http import HttpResponse

_OWN_OVERFLOW = re.compile(r"Input is too long|Prompt is too long")  # Anthropic's begins with a small letter.
_THROTTLED = ("429", "RateLimitReached")  # Azure's codes.
_REQUEST_IDS = ("x-amzn-requestid", "apim-request-id")


class CloudResponse(HttpResponse):
    def __init__(self, dialect: Dialect, response: aiohttp.ClientResponse, most_bytes: float, sent_bytes: int) -> None:
        super().__init__(dialect, response, most_bytes, sent_bytes)
        for name in _REQUEST_IDS:
            if (value := response.headers.get(name)) and value.isprintable():
                self.headers.setdefault("request-id" if dialect is MESSAGES else "x-request-id", value)

    async def failure(self) -> Failure:
        body = await self.whole()
        error = parsed(body)
        if _is_in_dialect(error, self._dialect):
            return Failure(self.status, wire.dumps(error) if body.lstrip().startswith(b"[") else body, self.headers)
        refusal = self._refusal(error, self.status)
        worded = error_body(self._dialect, refusal.status, refusal.message, refusal.code)
        if self._dialect is not MESSAGES:  # Azure says there what its content filter found.
            worded["error"] |= {key: value for key, value in _inner(error).items() if not worded["error"].get(key)}
        return Failure(refusal.status, wire.dumps(worded), self.headers)

    async def events(self, opaque: re.Pattern[bytes] | None) -> AsyncIterator[list[sse.Event]]:
        async for events in super().events(opaque):
            yield events if self._dialect is RESPONSES else [self._reworded(event) for event in events]

    def _reworded(self, event: sse.Event) -> sse.Event:
        if isinstance(event, sse.Run) or b'"error"' not in event.data:
            return event
        error = parsed(event.data)
        if not _inner(error) or _is_in_dialect(error, self._dialect):
            return event
        return self._error_event(error, None)

    def _error_event(self, error: object, status: int | None) -> sse.Event:
        refusal = self._refusal(error, status)
        is_overloaded = refusal.status == 503 and self._dialect is MESSAGES  # Within a stream, only a type can say so.
        return error_event(self._dialect, 529 if is_overloaded else refusal.status, refusal.message, refusal.code)

    def _refusal(self, error: object, status: int | None) -> Refusal:
        failed = ReplyFailed(error, status)
        if _OWN_OVERFLOW.match(failed.message):
            return failed.worded_for(self._dialect)
        if failed.code in _THROTTLED or (failed.status == 429 and not failed.code):
            return Refusal(429, failed.message, code="rate_limit_exceeded")
        return Refusal(failed.status, failed.message, code=failed.code)


def parsed(body: bytes) -> object:
    """An error as an object where it is one, and else as text."""
    try:
        error = wire.loads(body)
    except wire.MALFORMED:
        return body.decode(errors="replace").strip()
    return error[0] if isinstance(error, list) and error else error  # Google's is in a list on streams.


def _inner(error: object) -> wire.Json:
    inner = error.get("error") if isinstance(error, dict) else None
    return inner if isinstance(inner, dict) else {}


def _is_in_dialect(error: object, dialect: Dialect) -> bool:
    inner = _inner(error)
    is_framed = dialect is not MESSAGES or (isinstance(error, dict) and error.get("type") == "error")
    has_own_words = inner.get("code") in _THROTTLED or _OWN_OVERFLOW.match(str(inner.get("message")))
    return is_framed and bool(inner.get("type")) and not has_own_words
