"""What one pair of a client's dialect and a target's must provide."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from shared import sse
from shared.config.providers import Provider
from shared.wire import Json
from workers.pipeline.history.request import Part, Request
from workers.pipeline.translate.rules import Rules

Turns = Sequence[Part | None]  # One for each of the client's: None where nothing is left of it.
Kept = Mapping[int, Json]  # What the target needs back of its earlier replies, by their index in the turns.


class ReplyTranslation(Protocol):
    @property
    def ended(self) -> bool: ...

    def feed(self, event: sse.Event) -> list[sse.Event]: ...

    def whole(self, body: Json) -> Json: ...

    def message(self) -> Json:
        """The reply as its client will send it back."""

    def kept(self) -> Json | None:
        """What the target needs back and the client will not echo."""


class Translator(Protocol):
    def request(
        self, request: Request, turns: Turns, provider: Provider, rules: Rules, kept: Kept, dropped: list[str]
    ) -> Request:
        """Adds to `dropped` the names of the fields that it leaves out."""

    def reply(self, request: Request, provider: Provider, model: str, created: int) -> ReplyTranslation: ...

    def keeps_state(self, provider: Provider) -> bool:
        """Whether a reply can have anything for `ReplyTranslation.kept`."""
