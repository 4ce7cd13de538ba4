"""A call's tags and session, from its headers. They only label: no decision depends on them."""

from collections.abc import Mapping
from urllib.parse import unquote

from aiohttp import web

from shared.config import tags
from shared.dialects.errors import Refusal
from shared.server.access import holds_key

TAGS_HEADER = "x-kedge-tags"
# Kedge's own, then Claude Code's, Codex's (two spellings) and opencode's (two).
SESSION_HEADERS = (
    "x-kedge-session",
    "x-claude-code-session-id",
    "session-id",
    "session_id",
    "x-session-id",
    "x-session-affinity",
)
LONGEST_SESSION = 128


def tags_of(request: web.Request) -> Mapping[str, str]:
    """From `name=value,name=value`. A value may be percent-encoded, as one with a comma must be."""
    text = ",".join(request.headers.getall(TAGS_HEADER, ()))
    if not text:
        return {}
    if holds_key(unquote(text)):
        raise Refusal(400, f"{TAGS_HEADER}: a tag must not hold a Kedge key.")
    pairs = (pair.partition("=") for pair in text.split(",") if pair.strip())
    given = {name.strip(): unquote(value.strip()) for name, equals, value in pairs if value.strip() or not equals}
    try:
        return tags.checked(given)  # `user=$UNSET` has been left out, and `user` is refused.
    except ValueError as fault:
        raise Refusal(400, f"x-kedge-{fault}.") from None


def session_of(headers: Mapping[str, str]) -> str:
    """A long one is cut, not refused, since the user did not choose it."""
    for name in SESSION_HEADERS:
        if session := headers.get(name):
            return session[:LONGEST_SESSION]
    return ""
