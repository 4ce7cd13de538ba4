"""A call, with all that the worker loaded for it: what the stages after the anchor work from."""

from collections.abc import Mapping

from msgspec import Struct

from shared.queue.protocol import Envelope
from workers.pipeline.cache.gaps import Gaps
from workers.pipeline.cache.lifetimes import CostForecast
from workers.pipeline.cache.renewal import can_renew
from workers.pipeline.cache.stability import Outlook
from workers.pipeline.cache.trail import Origin, Trail, Warmth, model_print
from workers.pipeline.fit.lesson import Lesson
from workers.pipeline.history.chain import History
from workers.pipeline.history.request import Request
from workers.pipeline.target import USUAL_RATIOS, Room, Target

SHARED_HEAD_TOKENS = 1024


class Snapshot(Struct, frozen=True):
    """What Redis knew when a call began."""

    trail: Trail | None  # Of the call before this one.
    gaps: Gaps
    heads: frozenset[str]  # Targets on which another conversation has warmed the tools and system prompt.
    cooling: frozenset[str]  # The lanes of targets that have just failed.
    keeps_warm: bool = False  # The config allows pings.
    outlook: Outlook = Outlook()  # How much of the prompt is likely to be sent again.
    tools: Mapping[str, bytes] | None = None  # For a call that has dropped its tools: those, by credential.
    lessons: Mapping[str, Lesson] = {}  # By target.
    origin: Origin | None = None  # Of the reply that this request names.
    rooms: Mapping[str, Room] = {}  # Of a pool's targets.


class Call(Struct, frozen=True):
    envelope: Envelope
    now: float
    history: History  # As the client sent it, but for the order of its tools and any mending.
    anchored: Request  # With the ledger's edits.
    saved: int  # Tokens that those take out, estimated.
    is_known: bool  # Kedge has sent every answered part of this history before.
    snapshot: Snapshot

    @property
    def trail(self) -> Trail | None:
        return self.snapshot.trail

    @property
    def betas(self) -> str:
        return self.envelope.headers.get("anthropic-beta", "")

    @property
    def extends(self) -> bool:
        """Whether all of the last call's history is here unchanged."""
        return self.trail is not None and self.trail.is_extended_by(self.history)

    @property
    def conversation(self) -> str:
        known = self.snapshot.origin or self.trail
        return known.conversation if known else self.history.end(len(self.history.blocks))[:8].hex()

    @property
    def shard(self) -> str:
        """Conversations that begin with the same large head or document start on one shard, and share its cache."""
        history = self.history
        known = self.snapshot.origin or self.trail
        if known:
            return known.shard
        lengths = range(history.head, len(history.blocks))
        shared = next((n for n in lengths if history.is_partial or history.size(n) >= SHARED_HEAD_TOKENS), None)
        return self.conversation if shared is None else history.prefix(shared)[:8].hex()

    @property
    def is_first(self) -> bool:
        return not self.trail and not self.history.is_partial

    @property
    def is_one_off(self) -> bool:
        return self.is_first and self.history.shape == "no-tools"

    @property
    def is_break(self) -> bool:
        """The client has changed its model, its tools or its history, so that none of the last write can be read."""
        last = self.trail
        if not last or last.target not in last.warmth:
            return False
        has_new_tools = self.history.shape == "with-tools" and self.history.toolset != last.toolset
        has_new_model = model_print(self.history) != last.prints.settings.get("model")
        return has_new_tools or has_new_model or not last.left_for(self.history, last.target)

    @property
    def breaks(self) -> int:
        return self.trail.breaks + self.is_break if self.trail else 0

    @property
    def tokens(self) -> int:
        """The prompt's size as it is sent: what the provider last counted, and an estimate of the rest."""
        return max(1, self.history.tokens - self.saved + (self.trail.surplus if self.trail and self.extends else 0))

    def warmth(self, target: Target, toolset: bytes) -> Warmth | None:
        """What the target may still hold of this conversation's messages, under these tools."""
        last = self.trail.left_for(self.history, target.id) if self.trail else None
        return last if last and last.toolset == toolset and self.now < last.answered_at + last.ttl else None

    def forecast(self, target: Target, *, has_long: bool) -> CostForecast:
        provider = target.provider
        calls = self.trail.calls + 1 if self.trail else 1
        rates = target.rates(self.tokens) or USUAL_RATIOS
        long = provider.long_cache_ttl_seconds if has_long else None
        keeps_warm = self.snapshot.keeps_warm and can_renew(self.anchored, target, self.betas)
        return CostForecast(self.snapshot.gaps, rates, provider.cache_ttl_seconds, long, calls, keeps_warm, self.breaks)
