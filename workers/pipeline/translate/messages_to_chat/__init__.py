"""A Messages client on a Chat target."""

from shared.config.providers import Provider
from workers.pipeline.history.request import Request
from workers.pipeline.translate import settings
from workers.pipeline.translate.messages_to_chat.reply import MessagesReply
from workers.pipeline.translate.messages_to_chat.request import convert
from workers.pipeline.translate.rules import Rules
from workers.pipeline.translate.translator import Kept, Turns


class MessagesToChat:
    def request(
        self, request: Request, turns: Turns, provider: Provider, rules: Rules, kept: Kept, dropped: list[str]
    ) -> Request:
        fields = settings.for_chat(request, provider, rules, dropped)
        return convert(request, turns, rules, kept, dropped).setting(**fields)

    def reply(self, request: Request, provider: Provider, model: str, created: int) -> MessagesReply:
        return MessagesReply(request, provider, model)

    def keeps_state(self, provider: Provider) -> bool:
        return bool(provider.echoed_fields)
