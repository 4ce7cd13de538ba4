"""The two pairs that need no translator of their own: each goes by way of the third dialect."""

from dataclasses import dataclass

from shared import sse
from shared.config.providers import Provider
from shared.dialects import CHAT
from shared.wire import Json
from workers.pipeline.history.request import Request
from workers.pipeline.translate.chat_to_responses import ChatToResponses
from workers.pipeline.translate.chat_to_responses.reply import ChunkReply
from workers.pipeline.translate.messages_to_chat import MessagesToChat
from workers.pipeline.translate.messages_to_chat import request as to_chat
from workers.pipeline.translate.messages_to_chat.reply import MessagesReply, shows_thinking
from workers.pipeline.translate.responses_to_messages import request as to_messages
from workers.pipeline.translate.responses_to_messages.reply import ResponsesReply
from workers.pipeline.translate.responses_to_messages.settings import as_chat
from workers.pipeline.translate.rules import Rules
from workers.pipeline.translate.translator import Kept, ReplyTranslation, Turns


@dataclass(frozen=True)
class Chained:
    first: ReplyTranslation  # Reads the target's reply.
    second: ReplyTranslation  # Writes the client's.

    @property
    def ended(self) -> bool:
        return self.second.ended

    def feed(self, event: sse.Event) -> list[sse.Event]:
        return [out for between in self.first.feed(event) for out in self.second.feed(between)]

    def whole(self, body: Json) -> Json:
        return self.second.whole(self.first.whole(body))

    def message(self) -> Json:
        return self.second.message()

    def kept(self) -> Json | None:
        return self.first.kept()


class MessagesToResponses:
    """By way of Chat."""

    def request(
        self, request: Request, turns: Turns, provider: Provider, rules: Rules, kept: Kept, dropped: list[str]
    ) -> Request:
        chat = MessagesToChat().request(request, turns, provider, rules, kept, dropped)
        converted = ChatToResponses().request(chat, chat.turns, provider, rules, {}, dropped)
        if provider.efforts and shows_thinking(request):
            return converted.setting(reasoning=(converted.get("reasoning") or {}) | {"summary": "auto"})
        return converted

    def reply(self, request: Request, provider: Provider, model: str, created: int) -> Chained:
        return Chained(ChunkReply(provider, model, created, shows_usage=True), MessagesReply(request, provider, model))

    def keeps_state(self, provider: Provider) -> bool:
        return True


class ResponsesToChat:
    """By way of Messages. The settings are nearly Chat's already."""

    def request(
        self, request: Request, turns: Turns, provider: Provider, rules: Rules, kept: Kept, dropped: list[str]
    ) -> Request:
        messages, places = to_messages.convert(request, turns, rules, dropped)
        fields = as_chat(request, dropped, has_tools="tools" in messages.fields)
        if not provider.efforts and fields.pop("reasoning_effort", None):
            dropped.append("reasoning")
        by_message = {places[index]: state for index, state in kept.items() if index in places}
        return to_chat.convert(messages, messages.turns, rules, by_message, dropped).setting(**fields)

    def reply(self, request: Request, provider: Provider, model: str, created: int) -> Chained:
        messages = MessagesReply(request.setting(thinking={"type": "adaptive"}), provider, model)
        return Chained(messages, ResponsesReply(request, provider, model, created, CHAT))

    def keeps_state(self, provider: Provider) -> bool:
        return bool(provider.echoed_fields)
