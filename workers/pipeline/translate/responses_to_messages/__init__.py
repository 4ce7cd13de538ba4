"""A Responses client on a Messages target."""

from shared.config.providers import Provider
from shared.dialects import CHAT
from workers.pipeline.history.request import TURNS, Request
from workers.pipeline.translate.responses_to_messages.reply import ResponsesReply
from workers.pipeline.translate.responses_to_messages.request import convert
from workers.pipeline.translate.responses_to_messages.settings import as_chat
from workers.pipeline.translate.rules import Rules
from workers.pipeline.translate.settings import for_messages
from workers.pipeline.translate.translator import Kept, Turns


class ResponsesToMessages:
    def request(
        self, request: Request, turns: Turns, provider: Provider, rules: Rules, kept: Kept, dropped: list[str]
    ) -> Request:
        converted, _ = convert(request, turns, rules, dropped)
        tools = converted.fields.get("tools")
        chat = Request(CHAT, {"messages": TURNS}, converted.turns)
        chat = chat.setting(tools=tools, **as_chat(request, dropped, has_tools=bool(tools)))
        fields = for_messages(chat, provider, rules, dropped)
        if fields.get("thinking") == {"type": "adaptive"} and request.get("reasoning").get("summary"):
            fields["thinking"]["display"] = "summarized"  # The newest models show none unless they are asked.
        return converted.setting(**fields)

    def reply(self, request: Request, provider: Provider, model: str, created: int) -> ResponsesReply:
        return ResponsesReply(request, provider, model, created)

    def keeps_state(self, provider: Provider) -> bool:
        return False
