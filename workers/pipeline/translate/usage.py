"""A reply's token counts, as each dialect reports them."""

from shared.config.providers import Provider
from shared.dialects import Dialect
from shared.wire import Json
from workers.pipeline.reply.usage import Usage


class TokenCounts:
    def __init__(self, dialect: Dialect, provider: Provider) -> None:
        self._usage = Usage(dialect, provider)

    def read(self, holder: Json) -> None:
        """Take in the `usage` of a reply or an event."""
        self._usage.read(holder)

    def for_messages(self) -> Json:
        tokens = self._usage.tokens(long=False)
        counts: Json = {
            "input_tokens": tokens.input,
            "cache_read_input_tokens": tokens.cache_read,
            "cache_creation_input_tokens": tokens.cache_write,
            "output_tokens": tokens.output,
        }
        thinking = self._usage.reasoning
        return counts | {"output_tokens_details": {"thinking_tokens": thinking}} if thinking else counts

    def for_chat(self) -> Json:
        counts = self._for_openai("prompt_tokens", "completion_tokens")
        if not self._usage.reasoning:
            del counts["completion_tokens_details"]
        return counts

    def for_responses(self) -> Json:
        """Codex repeats a call whose usage lacks any of these."""
        return self._for_openai("input_tokens", "output_tokens")

    def _for_openai(self, sent: str, received: str) -> Json:
        tokens = self._usage.tokens(long=False)
        return {
            sent: tokens.prompt,
            received: tokens.output,
            "total_tokens": tokens.prompt + tokens.output,
            f"{sent}_details": {"cached_tokens": tokens.cache_read, "cache_write_tokens": tokens.cache_write},
            f"{received}_details": {"reasoning_tokens": self._usage.reasoning},
        }
