"""The span of one provider attempt, in OpenTelemetry's GenAI conventions. It is made from the usage record."""

from urllib.parse import urlsplit

from shared.config.providers import Provider
from shared.telemetry import tracing
from shared.usage.record import Record
from workers.pipeline.accounting.outcome import Outcome

# By preset, where the conventions have another name.
_PROVIDER_NAMES = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex": "gcp.vertex_ai",
    "xai": "x_ai",
}


def trace_outcome(outcome: Outcome, record: Record) -> None:
    if not tracing.is_on():
        return
    streams = bool(outcome.plan.request.get("stream"))
    has_begun = outcome.answered > outcome.began
    reader = outcome.reader
    reason = _if_printable(reader.mender.stop_reason)
    reply: tracing.Facts = {
        "gen_ai.request.stream": streams,
        "gen_ai.response.id": _if_printable(reader.id),
        "gen_ai.response.model": _if_printable(reader.model),
        "gen_ai.response.finish_reasons": [reason] if reason else None,
        "gen_ai.usage.reasoning.output_tokens": reader.usage.reasoning or None,
        "gen_ai.response.time_to_first_chunk": outcome.answered - outcome.began if streams and has_begun else None,
    }
    trace_attempt(record, outcome.plan.target.provider, outcome.call.envelope.trace, "chat", reply)


def trace_attempt(
    record: Record, provider: Provider, parent: tracing.Context, operation: str, reply: tracing.Facts | None = None
) -> None:
    if not tracing.is_on():
        return
    span = tracing.begin("CLIENT", f"{operation} {record.target_model}", parent, record.at)
    facts = {"gen_ai.operation.name": operation, **_conventional(record, provider), **_our_own(record), **(reply or {})}
    span.end(facts, error=_error(record))


def _error(record: Record) -> str | None:
    if record.outcome != "failed":
        return None
    if record.status >= 300:
        return str(record.status)
    return "broken-reply" if record.status else "no-reply"


def _if_printable(text: str) -> str | None:
    """A provider's text may hold half a character, which cannot be exported."""
    return text if text.isprintable() else None


def _conventional(record: Record, provider: Provider) -> tracing.Facts:
    address = urlsplit(provider.base_url)
    tokens = record.tokens
    usage = {
        "gen_ai.usage.input_tokens": tokens.prompt,  # The conventions count the cached ones in.
        "gen_ai.usage.cache_read.input_tokens": tokens.cache_read,
        "gen_ai.usage.cache_write.input_tokens": tokens.cache_write,
        "gen_ai.usage.output_tokens": tokens.output,
    }
    return {
        "gen_ai.provider.name": _PROVIDER_NAMES.get(provider.preset, provider.preset),
        "gen_ai.request.model": record.target_model,
        "gen_ai.conversation.id": record.conversation,
        "server.address": address.hostname,
        "server.port": address.port or (443 if address.scheme == "https" else 80),
        "http.response.status_code": record.status or None,
        "session.id": record.session,
        **(usage if tokens.prompt or tokens.output else {}),
    }


def _our_own(record: Record) -> tracing.Facts:
    return {
        "kedge.request_id": record.request_id,
        "kedge.tenant": record.tenant,
        "kedge.key": record.key,
        "kedge.model": record.model,
        "kedge.provider": record.provider,
        "kedge.shape": record.shape,
        "kedge.outcome": record.outcome,
        "kedge.cost_usd": record.cost_usd,
        "kedge.miss": record.miss.cause if record.miss else None,
        **{f"kedge.tag.{name}": value for name, value in record.tags.items()},
    }
