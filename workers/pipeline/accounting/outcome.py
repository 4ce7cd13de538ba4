"""How one attempt ended: a call's, a ping's or a batch item's."""

from functools import reduce

from msgspec import Struct
from msgspec.structs import replace
from propcache.api import cached_property

from shared.usage.record import OutcomeKind, Tokens
from workers.pipeline.cache.trail import Ending
from workers.pipeline.call import Call
from workers.pipeline.planning.plan import Plan
from workers.pipeline.reply.reader import ReplyReader
from workers.pipeline.reply.usage import added
from workers.pipeline.rewrite import KeptReasoning


class Outcome(Struct, frozen=True, kw_only=True, dict=True):
    call: Call
    plan: Plan
    reader: ReplyReader
    kind: OutcomeKind
    status: int  # The provider's; 0 if it gave none.
    began: float
    answered: float  # When the reply began.
    is_extra: bool = False  # Only Kedge would have made this attempt.
    kept: KeptReasoning | None = None
    document_tokens: int = 0  # What the pages of PDFs add to the estimate of the prompt.

    @cached_property
    def tokens(self) -> Tokens:
        """As the provider reported them."""
        return self.reader.tokens(long=self.plan.long)

    @property
    def ending(self) -> Ending:
        if self.call.is_one_off:
            return "one-off"
        if self.reader.calls_tools:
            return "tool-call"
        return "one-off" if self.call.is_first else "answer"

    @property
    def was_refused(self) -> bool:
        """A provider bills nothing for a request that it turns down."""
        return self.kind == "failed" and self.status != 200

    @property
    def usage_is_estimated(self) -> bool:
        """A reply that was cut off before its usage came, or that had none, has still been billed."""
        return not self.was_refused and not (self.tokens.prompt and self.reader.has_final_usage)

    @property
    def billed_tokens(self) -> Tokens:
        """With those of any model that this one consulted."""
        return reduce(added, (advice.tokens for advice in self.reader.usage.advice()), self._own_tokens)

    @property
    def _advice_cost(self) -> float:
        """An advisor with no known price is taken to cost what the model that asked it does."""
        target = self.plan.target
        return sum(target.cost_as(*advice) or target.cost(advice.tokens) or 0 for advice in self.reader.usage.advice())

    @property
    def cost(self) -> float | None:
        if self.was_refused and not self.reader.has_usage:
            return 0.0
        own = self.plan.target.cost(self._own_tokens)
        return None if own is None else own + self._advice_cost

    @cached_property
    def _own_tokens(self) -> Tokens:
        reported = self.tokens
        if not self.usage_is_estimated:
            return reported
        output = reported.output
        if not self.reader.has_final_usage:
            output = max(output, self.reader.seen_output_tokens)
        if reported.prompt:
            return replace(reported, output=output)
        warmth = self.call.warmth(self.plan.target, self.plan.source.toolset)
        prompt = self.call.tokens + self.document_tokens
        read = min(warmth.tokens, prompt) if warmth else 0
        return Tokens(input=prompt - read, cache_read=read, output=output)
