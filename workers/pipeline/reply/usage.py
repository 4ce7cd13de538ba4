"""The tokens that a provider reports for a reply, in any dialect."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from shared.config.providers import Provider
from shared.dialects import Dialect
from shared.usage.record import Tokens
from shared.wire import Json, objects

_PROMPT_COUNTS = ("prompt", "read", "write")
_LONG_WRITES = (
    "usage.cache_creation.ephemeral_1h_input_tokens",
    "usage.input_tokens_details.cache_write_tokens_details.ttl_12h_tokens",
)
# Where other servers put them.
_READS = ("usage.prompt_cache_hit_tokens", "usage.cached_tokens", "usage.cache_read_input_tokens")
_WRITES = ("usage.prompt_tokens_details.cache_creation_input_tokens", "usage.cache_creation_input_tokens")
_REASONING = (
    "usage.output_tokens_details.thinking_tokens",
    "usage.output_tokens_details.reasoning_tokens",
    "usage.completion_tokens_details.reasoning_tokens",
)


class Advice(NamedTuple):
    """What another model, which this one consulted, used. It is billed at that model's price."""

    model: str
    tokens: Tokens


class Usage:
    def __init__(self, dialect: Dialect, provider: Provider) -> None:
        self._dialect = dialect
        self._paths = _paths(dialect, provider.cache_read_fields, provider.cache_write_fields)
        self._counts: dict[str, int] = {}
        self._iterations: list[Json] = []
        self.counts_output = False  # The count that opens a Messages stream is only a placeholder.

    def read(self, holder: Json, *, is_opening: bool = False) -> None:
        """Counts are cumulative, so each replaces the last. Some servers close with zeros, which replace nothing."""
        counts = self._counts_in(holder)
        self.counts_output |= bool(counts.get("output")) and not is_opening
        takes_zeros = self._restates_prompt(counts)
        for name, count in counts.items():
            if count or name not in self._counts or (takes_zeros and name in _PROMPT_COUNTS):
                self._counts[name] = count
        self._iterations = objects(_at(holder, ("usage", "iterations"))) or self._iterations

    @property
    def is_reported(self) -> bool:
        return any(self._counts.values())

    @property
    def reports_cache(self) -> bool:
        return "read" in self._counts or "write" in self._counts

    @property
    def reasoning(self) -> int:
        """The part of the output that was reasoning."""
        return self._counts.get("reasoning", 0)

    def tokens(self, *, long: bool) -> Tokens:
        """`long` is the lifetime that was asked for; it counts where the reply does not split its writes."""
        tokens = self._tokens(self._counts, long)
        for step in self._iterations:
            if step.get("type") == "compaction":  # Billed, but left out of the totals.
                tokens = added(tokens, self._tokens(self._counts_in({"usage": step}), long))
        return tokens

    def advice(self) -> list[Advice]:
        return [
            Advice(str(step.get("model")), self._tokens(self._counts_in({"usage": step}), long=False))
            for step in self._iterations
            if step.get("type") == "advisor_message"
        ]

    def _counts_in(self, holder: Json) -> dict[str, int]:
        counts: dict[str, int] = {}
        for name, steps in self._paths:
            value = _at(holder, steps)
            if type(value) is int and 0 <= value < 2**40 and not counts.get(name):
                counts[name] = value
        return counts

    def _restates_prompt(self, counts: dict[str, int]) -> bool:
        """Whether these counts divide the prompt anew, so that a zero among them is meant."""
        if self._dialect.input_includes_cache:
            return False
        before = [self._counts.get(name, 0) for name in _PROMPT_COUNTS]
        after = [counts.get(name, 0) for name in _PROMPT_COUNTS]
        return sum(after) >= sum(before) or sum(after[1:]) > sum(before[1:])

    def _tokens(self, counts: dict[str, int], long: bool) -> Tokens:
        prompt = counts.get("prompt", 0)
        read = counts.get("read", 0)
        write = counts.get("write", 0)
        written_long = min(write, counts.get("long", write if long else 0))
        output = counts.get("output", 0)
        if not self._dialect.input_includes_cache:
            return Tokens(prompt, read, write, written_long, output)
        if prompt < read + write:  # Some relays of Claude leave its cache out, as Anthropic does.
            prompt += read + write
        # Gemini and xAI leave reasoning out of the output count, and bill it as output.
        if prompt and counts.get("total"):
            output = max(output, counts["total"] - prompt)
        if counts.get("reasoning", 0) > output:
            output += counts["reasoning"]
        return Tokens(prompt - read - write, read, write, written_long, output)


def added(one: Tokens, other: Tokens) -> Tokens:
    return Tokens(*(getattr(one, name) + getattr(other, name) for name in Tokens.__struct_fields__))


@lru_cache(64)
def _paths(dialect: Dialect, own_reads: tuple[str, ...], own_writes: tuple[str, ...]) -> list[tuple[str, list[str]]]:
    """Each count's name, with the steps to a place where it may be."""
    reads = _READS if dialect.input_includes_cache else ()
    places = {
        "prompt": ("usage.input_tokens", "usage.prompt_tokens"),
        "output": ("usage.output_tokens", "usage.completion_tokens"),
        "total": ("usage.total_tokens",),
        "read": (dialect.cache_read_path, *own_reads, *reads),
        "write": (dialect.cache_write_path, *own_writes, *_WRITES),
        "long": _LONG_WRITES,
        "reasoning": _REASONING,
    }
    return [(name, path.split(".")) for name, paths in places.items() for path in paths]


def _at(value: Any, steps: Iterable[str]) -> Any:
    for step in steps:
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and value and step in ("0", "-1"):
            value = value[int(step)]
        else:
            return None
    return value
