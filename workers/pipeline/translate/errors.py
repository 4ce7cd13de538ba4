"""A provider's error in the client's dialect. Clients compact only on their own dialect's words for an overflow."""

import re
from typing import Any

from shared import wire
from shared.dialects import CHAT, MESSAGES, RESPONSES, Dialect
from shared.dialects.errors import OVERFLOW, Refusal, is_overflow, status_of

MAX_MESSAGE_CHARACTERS = 4000
_CODES = {401: "invalid_api_key", 402: "insufficient_quota", 429: "rate_limit_exceeded"}
_OWN_WORDS = {  # On which each dialect's clients make room.
    MESSAGES: re.compile(rb"prompt is too long|exceed context limit"),
    CHAT: re.compile(rb"context_length_exceeded|maximum context length"),
    RESPONSES: re.compile(rb"context_length_exceeded"),
}
_LIMIT = re.compile(r"(?:> |context (?:length|size)(?: is|:| of)? \(?|allowed \(|limit(?: of|:) )(\d{1,9})")
_USED = re.compile(
    r"(?:too long: |resulted in |requested:? (?:about )?|(?:count|request|input) \(|has |contains (?:at least )?)"
    r"(\d{1,9})\b(?! output| characters)"
)


class ReplyFailed(Exception):
    """An error as a provider sent it. Within a reply that began well, only the error itself tells its status."""

    def __init__(self, body: Any, status: int | None = None) -> None:
        body = body[0] if isinstance(body, list) and body else body  # Gemini's is in a list.
        error = body.get("error") or body if isinstance(body, dict) else body
        error = error if isinstance(error, dict) else {"message": error}
        message = error.get("message") or error.get("detail") or "The provider gave no reason."
        self.message = (message if isinstance(message, str) else wire.dumps_text(message))[:MAX_MESSAGE_CHARACTERS]
        code = error.get("code")
        self.code = code if isinstance(code, str) else None
        self.status = status or status_of(error)

    def worded_for(self, client: Dialect) -> Refusal:
        if self.status == 429 or not OVERFLOW.search(f"{self.code} {self.message}"):
            return Refusal(self.status, self.message, code=self.code or _CODES.get(self.status))
        used = _USED.search(self.message)
        limit = _LIMIT.search(self.message)
        if client is MESSAGES:
            words = "prompt is too long" + (f": {used[1]} tokens > {limit[1]} maximum" if used and limit else "")
        else:
            words = f"This model's maximum context length is {f'{limit[1]} tokens' if limit else 'exceeded'}."
            words += f" However, your messages resulted in {used[1]} tokens." if used else ""
        return Refusal(400, f"{words} ({self.message})", code="context_length_exceeded")


def _lacks_own_words(status: int, body: bytes, dialect: Dialect) -> bool:
    """Whether it tells of an overflow in words that the dialect's clients do not know, as a lookalike's can."""
    return is_overflow(status, body) and not _OWN_WORDS[dialect].search(body)


def translate_error(status: int, body: bytes, source: Dialect, client: Dialect) -> tuple[int, bytes]:
    if source is client and not _lacks_own_words(status, body, client):
        return status, body
    try:
        error = wire.loads(body)
    except (ValueError, RecursionError):
        error = body.decode(errors="replace").strip()
    refusal = ReplyFailed(error, status).worded_for(client)
    return refusal.status, refusal.body(client)
