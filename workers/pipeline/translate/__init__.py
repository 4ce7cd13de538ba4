"""A request in the form that its target takes, and the reply in the form that its client expects.

Each turn is translated by itself, or with the turns before it, so a longer history only ever appends to the result.
A request goes through `beforehand`, in the client's dialect, and is then converted if the target speaks another.
"""

import re
from collections.abc import Mapping

from msgspec import Struct

from shared import sse
from shared.config.providers import Provider
from shared.dialects import CHAT, MESSAGES, RESPONSES, Dialect
from shared.dialects.errors import Refusal, error_event
from shared.wire import MALFORMED, Json
from workers.pipeline.history.request import Part, Request
from workers.pipeline.translate import beforehand
from workers.pipeline.translate.chat_to_messages import ChatToMessages
from workers.pipeline.translate.chat_to_responses import ChatToResponses
from workers.pipeline.translate.echo import identify, reply_identity
from workers.pipeline.translate.errors import ReplyFailed, translate_error
from workers.pipeline.translate.messages_to_chat import MessagesToChat
from workers.pipeline.translate.responses_to_messages import ResponsesToMessages
from workers.pipeline.translate.rules import Ineligible, rules_for
from workers.pipeline.translate.translator import Translator
from workers.pipeline.translate.two_steps import MessagesToResponses, ResponsesToChat

__all__ = [
    "Ineligible",
    "Reply",
    "Translated",
    "dialect_for",
    "keeps_state",
    "reply_identity",
    "translate",
    "translate_error",
]

MAX_DROPPED_NAMES = 32
TRANSLATORS: dict[tuple[Dialect, Dialect], Translator] = {  # By client and target.
    (MESSAGES, CHAT): MessagesToChat(),
    (CHAT, MESSAGES): ChatToMessages(),
    (RESPONSES, MESSAGES): ResponsesToMessages(),
    (CHAT, RESPONSES): ChatToResponses(),
    (MESSAGES, RESPONSES): MessagesToResponses(),
    (RESPONSES, CHAT): ResponsesToChat(),
}
# Codex asks again with what it has of a reply that broke off.
_GO_ON = {"role": "user", "content": [{"type": "text", "text": "[Go on from where you stopped.]"}]}
_UNREADABLE = "The provider's reply could not be read."


class Translated(Struct, frozen=True):
    request: Request
    dropped: tuple[str, ...]  # Safe to put in a header.


def dialect_for(client: Dialect, provider: Provider) -> Dialect:
    """The client's own if the provider speaks it, or else the first of the others that it does."""
    chat_ends_reasoning = provider.efforts and provider.fields_with_tools
    others = (MESSAGES, RESPONSES, CHAT) if chat_ends_reasoning else (MESSAGES, CHAT, RESPONSES)
    return next(dialect for dialect in (client, *others) if dialect.name in provider.dialects)


def keeps_state(client: Dialect, provider: Provider) -> bool:
    """Whether a reply can hold something that the target needs back and the client will not echo."""
    translator = TRANSLATORS.get((client, dialect_for(client, provider)))
    return translator is not None and translator.keeps_state(provider)


def translate(request: Request, provider: Provider, model: str, betas: str, kept: Mapping[int, Json]) -> Translated:
    """`kept` holds what `Reply.kept` was for this provider's earlier replies, by their index in the turns."""
    rules = rules_for(provider, request.dialect, dialect_for(request.dialect, provider))
    request = beforehand.fields(request, rules)
    turns = beforehand.turns(request, rules)
    if rules.target is rules.client:
        request = request.with_turns(filter(None, turns))
        return Translated(request if request.get("model") == model else request.setting(model=model), ())
    dropped = ["anthropic-beta"] if betas else []
    converted = TRANSLATORS[rules.client, rules.target].request(request, turns, provider, rules, kept, dropped)
    if rules.target is MESSAGES and not provider.takes_prefill and converted.turns[-1].value["role"] == "assistant":
        converted = converted.with_turns((*converted.turns, Part(_GO_ON)))
    names = sorted({re.sub(r"[^\w.-]", "_", name[:64], flags=re.ASCII) for name in set(dropped)})
    return Translated(converted.setting(model=model), tuple(names[:MAX_DROPPED_NAMES]))


class Reply:
    """One reply from a target of another dialect. `request` is the client's, and `created` the time in seconds."""

    def __init__(self, request: Request, provider: Provider, model: str, created: int = 0) -> None:
        self._dialect = request.dialect
        translator = TRANSLATORS[self._dialect, dialect_for(self._dialect, provider)]
        self._reply = translator.reply(request, provider, model, created)
        self.failed = False

    def feed(self, event: sse.Event) -> list[sse.Event]:
        """Nothing follows an error, so that a failed reply never seems to end well."""
        if self.failed or self._reply.ended:
            return []
        try:
            return self._reply.feed(event)
        except ReplyFailed as failure:
            refusal = failure.worded_for(self._dialect)
        except MALFORMED:
            refusal = Refusal(502, _UNREADABLE)
        self.failed = True
        return [error_event(self._dialect, refusal.status, refusal.message, refusal.code)]

    def whole(self, body: Json) -> Json:
        """Raise Refusal if the body is an error, or no reply."""
        try:
            return self._reply.whole(body)
        except ReplyFailed as failure:
            raise failure.worded_for(self._dialect) from None
        except MALFORMED:
            raise Refusal(502, _UNREADABLE) from None

    @property
    def kept(self) -> Json | None:
        return self._reply.kept() if self._reply.ended else None

    @property
    def identity(self) -> bytes:
        return identify(self._reply.message(), self._dialect)
