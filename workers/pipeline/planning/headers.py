"""What goes with a request beside its body, and the headers that tell a client where it went."""

from functools import lru_cache
from urllib.parse import quote

from shared.dialects import MESSAGES, Dialect
from shared.queue.protocol import Envelope
from workers.pipeline.target import Target

_HARMLESS = ("user-agent", "x-app", "x-claude-code-", "x-codex-", "x-session-", "session", "thread", "openai-beta")
_NEVER_FORWARDED = ("x-kedge-", "authorization", "x-api-key")


def forwarded_query(envelope: Envelope, target: Target, dialect: Dialect) -> str:
    """A query can hold the caller's key, so only the caller's own vendor gets all of it."""
    pairs = [pair for pair in envelope.query.split("&") if target.is_callers or pair == "beta=true"]
    return "&".join(pairs) if any(pairs) and dialect is envelope.dialect else ""


def forwarded_headers(
    envelope: Envelope, target: Target, dialect: Dialect, betas: str = "", affinity: str = ""
) -> dict[str, str]:
    """A caller's own vendor gets all of the caller's headers. Any other gets those known to hold no credential."""
    passed = (*_HARMLESS, "anthropic-") if dialect is MESSAGES else _HARMLESS
    sent = dict(dialect.headers)
    for name, value in envelope.headers.items():
        if (target.is_callers or name.startswith(passed)) and not name.startswith(_NEVER_FORWARDED):
            sent[name] = value
    if betas and dialect is MESSAGES:
        sent["anthropic-beta"] = betas
    if shard_header := target.provider.affinity_header:
        sent[shard_header.lower()] = envelope.headers.get(shard_header.lower()) or affinity
    return sent | {"content-type": "application/json"} | target.provider.headers


def route_headers(target: Target, reason: str, dropped: tuple[str, ...]) -> dict[str, str]:
    told = {"x-kedge-target": target.name, "x-kedge-route": reason, "x-kedge-dropped": ", ".join(dropped)}
    return {name: _header_safe(value) for name, value in told.items() if value}


@lru_cache(256)
def _header_safe(text: str) -> str:
    return quote(text[:1000], safe=" ,/:@[]", errors="replace")
