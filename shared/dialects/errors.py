"""How each dialect words an error."""

import math
import re

from shared import sse, wire
from shared.dialects import MESSAGES, RESPONSES, Dialect

ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    409: "conflict_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    504: "timeout_error",
    529: "overloaded_error",
}
_STATUSES = {kind: status for status, kind in ERROR_TYPES.items()}
_STATUSES |= {
    **dict.fromkeys(("context_length_exceeded", "content_filter", "data_inspection_failed"), 400),
    **dict.fromkeys(("rate_limit_exceeded", "insufficient_quota", "usage_limit_reached", "too_many_requests"), 429),
    **dict.fromkeys(("server_is_overloaded", "slow_down", "service_unavailable_error"), 503),
    "invalid_api_key": 401,
}
_RESPONSE_CODES = {400: "invalid_prompt", 402: "insufficient_quota", 429: "rate_limit_exceeded"}
_ABOUT_THE_REQUEST = re.compile(r"^invalid_|image|_policy")  # OpenAI has many such codes, and no type beside them.
OVERFLOW = re.compile(
    r"context_length_exceeded|(prompt|input) is too long|maximum (context|prompt) length|range of input length"
    r"|(exceeds?|longer than|greater than) .{0,30}(context (limit|size|window|length)|maximum model length)"
    r"|context window exceeds|(input length|prompt) .{0,20}exceeds (the )?max|input tokens exceed"
    r"|input token count .{0,20}exceeds|exceeded model token limit",
    re.IGNORECASE,
)


def is_overflow(status: int, body: bytes) -> bool:
    """Whether an error says that the prompt is too long for the model."""
    refusal = Refusal.of(status, body)
    return status in (400, 413, 422) and bool(OVERFLOW.search(f"{refusal.code} {refusal.message[:1000]}"))


def status_of(error: wire.Json) -> int:
    """The HTTP status that an error stands for, where it came without one."""
    code = str(error.get("code"))
    if re.fullmatch(r"[45][0-9][0-9]", code):
        return int(code)
    known = _STATUSES.get(code) or _STATUSES.get(str(error.get("type")))
    return known or (400 if _ABOUT_THE_REQUEST.search(code) else 500)


def error_body(dialect: Dialect, status: int, message: str, code: str | None = None) -> wire.Json:
    kind = ERROR_TYPES.get(status) or ERROR_TYPES[400 if status < 500 else 500]
    if dialect is MESSAGES:
        return {"type": "error", "error": {"type": kind, "message": message}}
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def error_event(dialect: Dialect, status: int, message: str, code: str | None = None) -> sse.Event:
    body = error_body(dialect, status, message, code)
    if dialect is RESPONSES:
        # The event's own fields are flat, but the official SDK raises only on a nested `error`.
        return sse.named({"type": "error", "code": code or "server_error", "message": message, "param": None} | body)
    return sse.named(body) if dialect is MESSAGES else sse.unnamed(body)


def response_failed(error: wire.Json, response_id: str) -> sse.Event:
    """Codex ignores the `error` event of Responses, and shows the reason in this one."""
    reason = {"code": error.get("code") or "server_error", "message": error.get("message")}
    response = {"id": response_id, "object": "response", "status": "failed", "output": [], "error": reason}
    return sse.named({"type": "response.failed", "response": response})


def error_message(body: bytes) -> str:
    """The message in an error body of any dialect, or else the start of the body."""
    try:
        return str(wire.loads(body)["error"]["message"])
    except (ValueError, LookupError, TypeError, RecursionError):
        return body[:1000].decode(errors="replace")


class Refusal(Exception):
    """A call that Kedge itself turns down. The message says what to do next."""

    def __init__(self, status: int, message: str, *, retry_after: float | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.code = code
        self.headers = {} if retry_after is None else {"retry-after": str(max(1, math.ceil(retry_after)))}

    @staticmethod
    def of(status: int, body: bytes) -> "Refusal":
        """From an error body of any dialect."""
        try:
            code = wire.loads(body)["error"]["code"]
        except wire.MALFORMED:
            code = None
        return Refusal(status, error_message(body), code=code if isinstance(code, str) else None)

    def body(self, dialect: Dialect) -> bytes:
        return wire.dumps(error_body(dialect, self.status, self.message, self.code))

    def event(self, dialect: Dialect, response_id: str = "") -> bytes:
        """The end of a stream."""
        events = [error_event(dialect, self.status, self.message, self.code)]
        if dialect is RESPONSES:
            code = self.code or _RESPONSE_CODES.get(self.status)
            events.append(response_failed({"code": code, "message": self.message}, response_id))
        return b"".join(event.encode() for event in events)


def not_json() -> Refusal:
    return Refusal(415, "Send the body as JSON, with the header content-type: application/json.")


def unavailable(reason: str) -> Refusal:
    return Refusal(503, f"{reason} Try again shortly.", retry_after=1)
