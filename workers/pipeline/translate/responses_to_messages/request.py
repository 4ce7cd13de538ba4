"""The instructions, tools and items of a Responses request, as Messages."""

from dataclasses import dataclass, field

from shared.dialects import MESSAGES
from shared.wire import MALFORMED
from workers.pipeline.history.request import TURNS, Part, Request
from workers.pipeline.translate.content import as_reminder, system_prompt, together
from workers.pipeline.translate.responses_to_messages import items, tools
from workers.pipeline.translate.responses_to_messages.items import Item
from workers.pipeline.translate.responses_to_messages.settings import refuse_held_state
from workers.pipeline.translate.rules import Ineligible, Rules, located, reading
from workers.pipeline.translate.translator import Turns


def convert(request: Request, turns: Turns, rules: Rules, dropped: list[str]) -> tuple[Request, dict[int, int]]:
    """Also gives, for the first text or call of each reply, the index of its item and that of its message."""
    refuse_held_state(request)
    history = _History(rules, dropped)
    for name, role in (("instructions", "system"), ("input", "user")):
        if request.get(name):
            with reading(name):
                history.add(request.fields[name].derive(_plain, role, rules), 0)
    try:
        for index, turn in enumerate(turns):
            history.add(turn.derive(items.read, rules) if turn else None, index)
    except (Ineligible, *MALFORMED) as fault:
        raise located(fault, f"input[{index}]") from None
    history.end_round()
    if not history.messages:
        raise Ineligible("input holds no user turn")
    offer = tools.offer(request, defers=rules.defers_tools)
    dropped += offer.dropped
    fields = {"model": TURNS}  # Only to keep the place of `model`, which is set later.
    if offer.tools:
        fields["tools"] = offer.tools
    if history.system:
        fields["system"] = system_prompt(history.system)
    return Request(MESSAGES, fields | {"messages": TURNS}, tuple(history.messages)), history.places


def _plain(content: Part, role: str, rules: Rules) -> Item | None:
    return items.read(Part({"role": role, "content": content.value}), rules)


@dataclass
class _History:
    """Gathers items in rounds: a reply, its results, and then whatever else was said before the next reply."""

    rules: Rules
    dropped: list[str]
    system: list[Part] = field(default_factory=list)
    messages: list[Part] = field(default_factory=list)
    places: dict[int, int] = field(default_factory=dict)
    _reply: list[Part] = field(default_factory=list)
    _thinking: list[Part] = field(default_factory=list)  # Held until something follows: no turn may end in it.
    _results: list[Part] = field(default_factory=list)
    _rest: list[Part] = field(default_factory=list)
    _unanswered: set[str] = field(default_factory=set)

    def add(self, item: Item | None, index: int) -> None:
        if not item:
            return
        if item.kind == "update":  # Only the tools that it adds take effect.
            self.dropped.append("input.configuration_update")
            return
        if item.kind in ("thinking", "assistant"):
            self._add_to_reply(item, index)
            return
        self._thinking = []
        if item.kind == "result":
            self._results.append(item.message)
            self._unanswered.discard(item.call_id)
        elif item.kind == "system" and not (self.messages or self._reply or self._rest):
            self.system.append(item.message)
        elif item.kind == "system" and self.rules.target is MESSAGES:
            self._rest.append(item.message.derive(as_reminder))
        else:
            self._rest.append(item.message)

    def end_round(self) -> None:
        self.messages += [together(group) for group in (self._reply, self._results) if group]
        self.messages += self._rest
        self._reply = []
        self._results = []
        self._rest = []

    def _add_to_reply(self, item: Item, index: int) -> None:
        if item.kind == "thinking":
            self._thinking.append(item.message)
            return
        if (self._results or self._rest) and not self._unanswered:
            self.end_round()
        if not self._reply:
            self.places[index] = len(self.messages)
        self._reply += (*self._thinking, item.message)
        self._thinking = []
        if item.call_id:
            self._unanswered.add(item.call_id)
