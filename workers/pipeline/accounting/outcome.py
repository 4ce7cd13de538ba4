"""How one attempt ended: a call's, a ping's or a batch item's."""

from dataclasses import dataclass

import msgspec

from shared.usage.record import OutcomeKind, Tokens
from workers.pipeline.call import Call
from workers.pipeline.planning.plan import Plan
from workers.pipeline.reply.reader import ReplyReader
from workers.pipeline.rewrite import KeptReasoning

TOKENS_PER_EVENT = 4


@dataclass(frozen=True, kw_only=True)
class Outcome:
    call: Call
    plan: Plan
    reader: ReplyReader
    kind: OutcomeKind
    status: int  # The provider's; 0 if it gave none.
    began: float
    answered: float  # When the reply began.
    is_extra: bool = False  # Only Kedge would have made this attempt.
    kept: KeptReasoning | None = None

    @property
    def tokens(self) -> Tokens:
        """As the provider reported them."""
        return self.reader.tokens(long=self.plan.long)

    @property
    def was_refused(self) -> bool:
        """A provider bills nothing for a request that it turns down."""
        return self.kind == "failed" and self.status != 200

    @property
    def billed_tokens(self) -> Tokens:
        """For a budget: a reply that was cut off before its usage came has still been billed."""
        reported = self.tokens
        if self.was_refused or (self.kind == "ok" and self.reader.has_usage):
            return reported
        prompt = reported if reported.prompt else Tokens(input=self.call.tokens)
        return msgspec.structs.replace(prompt, output=max(reported.output, self.reader.events * TOKENS_PER_EVENT))
