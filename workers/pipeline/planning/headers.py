"""The URL and headers of a request to a target."""

from shared.dialects import Dialect
from shared.queue.protocol import Envelope
from workers.pipeline.target import Target

_HARMLESS = ("user-agent", "x-app", "x-claude-code-", "x-codex-", "x-session-", "session", "thread", "openai-beta")
_NEVER_FORWARDED = ("x-kedge-", "authorization", "x-api-key")


def url(envelope: Envelope, target: Target, dialect: Dialect) -> str:
    path = target.provider.dialects[dialect]
    if envelope.action == "models":
        path = path.removesuffix("/messages").removesuffix("/chat/completions")
    action = f"/{envelope.action}" if envelope.action else ""
    # A query can hold the caller's key, so only the caller's own vendor gets all of it.
    pairs = [pair for pair in envelope.query.split("&") if target.is_callers or pair == "beta=true"]
    query = f"?{'&'.join(pairs)}" if any(pairs) and dialect == envelope.dialect else ""
    return f"{target.provider.base_url.rstrip('/')}{path}{action}{query}"


def headers(
    envelope: Envelope, target: Target, dialect: Dialect, betas: str = "", affinity: str = ""
) -> dict[str, str]:
    """A caller's own vendor gets all of the caller's headers. Any other gets those known to hold no credential."""
    provider = target.provider
    given = envelope.headers
    passed = (*_HARMLESS, *(["anthropic-"] if dialect == "messages" else []))
    sent = {
        name: value
        for name, value in given.items()
        if (target.is_callers or name.startswith(passed)) and not name.startswith(_NEVER_FORWARDED)
    }
    if dialect == "messages":
        sent = {"anthropic-version": "2023-06-01"} | sent | ({"anthropic-beta": betas} if betas else {})
    if name := provider.affinity_header:
        sent[name.lower()] = given.get(name.lower()) or affinity
    return sent | {"content-type": "application/json"} | provider.headers | dict(target.credential)
