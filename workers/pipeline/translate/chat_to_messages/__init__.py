"""A Chat client on a Messages target."""

from shared.config.providers import Provider
from workers.pipeline.history.request import Request
from workers.pipeline.translate import settings
from workers.pipeline.translate.chat_to_messages.reply import ChatReply
from workers.pipeline.translate.chat_to_messages.request import convert
from workers.pipeline.translate.rules import Rules
from workers.pipeline.translate.translator import Kept, Turns


class ChatToMessages:
    def request(
        self, request: Request, turns: Turns, provider: Provider, rules: Rules, kept: Kept, dropped: list[str]
    ) -> Request:
        fields = settings.for_messages(request, provider, rules, dropped)
        return convert(request, turns, rules, kept, dropped).setting(**fields)

    def reply(self, request: Request, provider: Provider, model: str, created: int) -> ChatReply:
        return ChatReply(request, provider, model, created)

    def keeps_state(self, provider: Provider) -> bool:
        return True
