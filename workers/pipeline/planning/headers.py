"""What goes with a request beside its body, and the headers that tell a client where it went."""

from functools import lru_cache
from itertools import product
from urllib.parse import quote

from shared.dialects import MESSAGES, Dialect
from shared.queue.protocol import Envelope
from workers.pipeline.target import Target


def _names(*parts: str) -> set[str]:
    """Every name that joins one word of each part with hyphens."""
    return {"-".join(words) for words in product(*map(str.split, parts))}


# Whole names, since one that only begins like these may hold a secret.
_HARMLESS = frozenset(
    _names("user-agent x-app originator openai-beta x-openai-subagent x-client-request-id")
    | _names("session-id session_id thread-id thread_id x-session-id x-session-affinity")
    | _names("x-claude-code", "session-id agent-id parent-agent-id agent-type request-class prompt-id")
    | _names("x-claude-code", "compaction context-compacted prev-tool-durations")
    | _names("x-codex", "window-id turn-metadata turn-state beta-features parent-thread-id installation-id")
)
_HARMLESS_ON_MESSAGES = _HARMLESS | _names("anthropic", "version beta dangerous-direct-browser-access user-profile-id")
REPLY_HEADERS = frozenset(
    _names("retry-after retry-after-ms x-should-retry request-id x-request-id")
    | _names("openai", "model version processing-ms")
    | _names("x-ratelimit", "limit remaining reset")
    | _names("x-ratelimit", "limit remaining reset", "requests tokens project-tokens tokens-prompt tokens-generated")
    | _names("x-ratelimit", "limit remaining reset", "requests tokens", "minute hour day")
    | _names("anthropic-ratelimit", "requests tokens input-tokens output-tokens", "limit remaining reset")
    | _names("anthropic", "priority fast", "input-tokens output-tokens", "limit remaining reset")
    | _names("anthropic-ratelimit-unified", "status reset representative-claim fallback fallback-percentage")
    | _names("anthropic-ratelimit-unified", "5h 7d overage", "status reset utilization surpassed-threshold")
    | _names("anthropic-ratelimit-unified", "overage-disabled-reason overage-in-use upgrade-paths")
    | _names("x-codex", "primary secondary", "used-percent window-minutes reset-at reset-after-seconds")
    | _names("x-codex", "turn-state plan-type active-limit credits-has-credits credits-unlimited credits-balance")
)
"""Those of a provider that a client sees. The rest can name the operator's account."""
_LISTS = {"anthropic-beta", "openai-beta"}
_NEVER_FORWARDED = ("x-kedge-", "authorization", "x-api-key")


def forwarded_query(envelope: Envelope, target: Target, dialect: Dialect) -> str:
    """A query can hold the caller's key, so only the caller's own vendor gets all of it."""
    pairs = [pair for pair in envelope.query.split("&") if target.is_callers or pair == "beta=true"]
    return "&".join(pairs) if any(pairs) and dialect is envelope.dialect else ""


def forwarded_headers(
    envelope: Envelope, target: Target, dialect: Dialect, betas: str | None = None, affinity: str = ""
) -> dict[str, str]:
    """A caller's own vendor gets all of the caller's headers. Any other gets those known to hold no credential."""
    passed = _HARMLESS_ON_MESSAGES if dialect is MESSAGES else _HARMLESS
    sent = dict(dialect.headers)
    for name, value in envelope.headers.items():
        if (target.is_callers or name in passed) and not name.startswith(_NEVER_FORWARDED):
            sent[name] = value
    if betas and dialect is MESSAGES:
        sent["anthropic-beta"] = betas
    elif betas == "" and dialect is MESSAGES:  # The target takes none of the caller's.
        sent.pop("anthropic-beta", None)
    if shard_header := target.provider.affinity_header:
        sent[shard_header.lower()] = envelope.headers.get(shard_header.lower()) or affinity
    configured = {name.lower(): value for name, value in target.provider.headers.items()}
    for name in _LISTS & configured.keys() & sent.keys():
        listed = map(str.strip, f"{sent[name]},{configured[name]}".split(","))
        configured[name] = ",".join(dict.fromkeys(filter(None, listed)))
    return sent | {"content-type": "application/json"} | configured


def route_headers(target: Target, reason: str, dropped: tuple[str, ...]) -> dict[str, str]:
    told = {"x-kedge-target": target.name, "x-kedge-route": reason, "x-kedge-dropped": ", ".join(dropped)}
    return {name: _header_safe(value) for name, value in told.items() if value}


@lru_cache(256)
def _header_safe(text: str) -> str:
    return quote(text[:1000], safe=" ,/:@[]", errors="replace")
