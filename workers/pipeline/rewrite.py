"""Turns a target's reply into the one that its client expects."""

import re
from typing import NamedTuple

from shared import sse, wire
from shared.dialects import MESSAGES
from workers.pipeline.call import Call
from workers.pipeline.planning.plan import Plan
from workers.pipeline.reply.text_only import TextOnly
from workers.pipeline.translate import Reply


class KeptReasoning(NamedTuple):
    """What the target needs back of its reply, and the client will not echo."""

    identity: bytes  # By which the client's echo of the reply is known.
    reasoning: wire.Json


class Rewriter:
    def __init__(self, call: Call, plan: Plan) -> None:
        request = call.history.request
        target = plan.target
        self._dialect = plan.request.dialect
        asked = request.get("model")
        translates = self._dialect is not request.dialect
        self._text_only = TextOnly(self._dialect) if plan.options.restore_tools else None
        self._translation = Reply(request, target.provider, asked, int(call.now)) if translates else None
        # Claude Code drops the thinking of a reply that names another model than it asked for, and so loses the cache.
        self._alias = asked if not translates and self._dialect is MESSAGES and asked != target.model else None
        options = request.get("stream_options")
        self._hides_usage = not translates and not (isinstance(options, dict) and options.get("include_usage"))

    @property
    def awaits_text(self) -> bool:
        """The reply is being held, since tools were restored and it has had no text yet."""
        return self._text_only is not None and not self._text_only.spoke

    @property
    def failed(self) -> bool:
        """Translation has had to end the stream with an error."""
        return self._translation is not None and self._translation.failed

    @property
    def kept(self) -> KeptReasoning | None:
        if self._translation and (reasoning := self._translation.kept):
            return KeptReasoning(self._translation.identity, reasoning)
        return None

    @property
    def opaque(self) -> re.Pattern[bytes] | None:
        """Runs of events that can be passed on unread."""
        return None if self._text_only or self._translation else self._dialect.deltas

    def feed(self, event: sse.Event, *, only_usage: bool) -> list[sse.Event]:
        if only_usage and self._hides_usage:
            return []
        if self._alias and event.name == "message_start":
            start = wire.loads(event.data)
            event = sse.named(start | {"message": start["message"] | {"model": self._alias}})
        events = self._text_only.feed(event) if self._text_only else [event]
        return [out for event in events for out in self._translation.feed(event)] if self._translation else events

    def whole(self, reply: wire.Json, body: bytes) -> bytes:
        """`body` is the reply as it came, which is kept where nothing changes."""
        if self._text_only:
            reply = self._text_only.whole(reply)
        if self._translation:
            reply = self._translation.whole(reply)
        if self._alias:
            reply = reply | {"model": self._alias}
        return wire.dumps(reply) if self._text_only or self._translation or self._alias else body
