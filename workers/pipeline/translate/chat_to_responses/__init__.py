"""A Chat client on a Responses target."""

from shared.config.providers import Provider
from workers.pipeline.fit.fields import asks_for_usage
from workers.pipeline.history.request import Request
from workers.pipeline.translate.chat_to_responses.reply import ChunkReply
from workers.pipeline.translate.chat_to_responses.request import convert
from workers.pipeline.translate.chat_to_responses.settings import for_responses
from workers.pipeline.translate.rules import Rules
from workers.pipeline.translate.translator import Kept, Turns


class ChatToResponses:
    def request(
        self, request: Request, turns: Turns, provider: Provider, rules: Rules, kept: Kept, dropped: list[str]
    ) -> Request:
        fields = for_responses(request, provider, dropped)
        return convert(request, turns, kept, dropped).setting(**fields)

    def reply(self, request: Request, provider: Provider, model: str, created: int) -> ChunkReply:
        return ChunkReply(provider, model, created, shows_usage=asks_for_usage(request))

    def keeps_state(self, provider: Provider) -> bool:
        return True
