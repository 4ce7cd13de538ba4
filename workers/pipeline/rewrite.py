"""Turns a target's reply into the one that its client expects."""

import re
from typing import NamedTuple

from shared import sse, wire
from shared.dialects import MESSAGES, RESPONSES
from shared.dialects.errors import Refusal, response_failed
from workers.pipeline.call import Call
from workers.pipeline.fit import fields, names
from workers.pipeline.history.blocks import SYSTEM_ROLES
from workers.pipeline.planning.plan import Plan
from workers.pipeline.reply.chat import UsageChunk
from workers.pipeline.reply.mender import Expected
from workers.pipeline.reply.reader import MendedReply, ReplyReader
from workers.pipeline.reply.text_only import TextOnly
from workers.pipeline.translate import Reply, translate_error


class KeptReasoning(NamedTuple):
    """What the target needs back of its reply, and the client will not echo."""

    identity: bytes  # By which the client's echo of the reply is known.
    reasoning: wire.Json


class Rewriter:
    def __init__(self, call: Call, plan: Plan) -> None:
        request = call.history.request
        target = plan.target
        self._dialect = plan.request.dialect
        self._client = request.dialect
        self._response_id = ""  # As a Responses client knows it.
        self.reader = ReplyReader(self._dialect, target.provider, _expected(call, plan))
        self._tool_aliases = plan.tool_aliases
        asked = request.get("model")
        translates = self._dialect is not request.dialect
        self._text_only = TextOnly(self._dialect) if plan.options.restore_tools else None
        self._translation = Reply(request, target.provider, asked, int(call.now)) if translates else None
        # Claude Code drops the thinking of a reply that names another model than it asked for, and so loses the cache.
        self._alias = asked if not translates and self._dialect is MESSAGES and asked != target.model else None
        self._hides_usage = not translates and not fields.asks_for_usage(request)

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
        return None if self._text_only or self._translation or self._tool_aliases else self.reader.mender.deltas

    def feed(self, event: sse.Event) -> list[sse.Event]:
        """Takes the events that `reader` gives."""
        if isinstance(event, UsageChunk) and self._hides_usage:
            return []
        if self._tool_aliases:
            event = event._replace(data=names.restore(event.data, self._tool_aliases))
        if self._alias and event.name == "message_start":
            start = wire.loads(event.data)
            event = sse.named(start | {"message": start["message"] | {"model": self._alias}})
        events = self._text_only.feed(event) if self._text_only else [event]
        if self._translation:
            events = [out for event in events for out in self._translation.feed(event)]
        if self._client is RESPONSES and events:
            if events[0].name == "response.created":
                self._response_id = wire.loads(events[0].data)["response"].get("id", "")
            if events[-1].name == "error":
                events.append(response_failed(wire.loads(events[-1].data), self._response_id))
        return events

    def failure(self, status: int, body: bytes, events: list[sse.Event]) -> bytes:
        """The end of a stream that has failed. The error is the target's, and came in these events if any."""
        if events and not self._translation:
            return b"".join(event.encode() for event in events)
        return self.refusal(Refusal.of(*translate_error(status, body, self._dialect, self._client)))

    def refusal(self, refusal: Refusal) -> bytes:
        return refusal.event(self._client, self._response_id)

    def whole(self, reply: wire.Json, body: bytes) -> bytes:
        """`body` is the reply as it came, which is kept where nothing changes."""
        is_changed = isinstance(reply, MendedReply) or self._text_only or self._translation or self._alias
        if self._tool_aliases:
            body = names.restore(wire.dumps(reply), self._tool_aliases)
            reply = wire.loads(body)
        if self._text_only:
            reply = self._text_only.whole(reply)
        if self._translation:
            reply = self._translation.whole(reply)
        if self._alias:
            reply = reply | {"model": self._alias}
        return wire.dumps(reply) if is_changed else body


def _expected(call: Call, plan: Plan) -> Expected:
    request = plan.request
    options = request.get("prompt_cache_options")
    only_warms = request.get("max_tokens") == 0 or (isinstance(options, dict) and options.get("prewarm"))
    history = call.history
    # After its own words or its tool's result, a model may have nothing to add.
    newest = next((turn for turn in reversed(history.turns) if turn.role not in SYSTEM_ROLES), None)
    continues = newest and (newest.role == "assistant" or any(block.kind == "result" for block in newest.blocks))
    return Expected(
        request_id=call.envelope.request_id,
        is_translated=request.dialect is not history.request.dialect,
        needs_output=not (only_warms or plan.action),
        may_be_silent=bool(continues or plan.options.restore_tools or request.get("stop")),
    )
