"""The least that must change for a target to take a request, in the target's own dialect.

The provider's row says what it would refuse. Each turn is fitted by itself, so a longer history only appends.
Whatever needs no change stays the same object, and whatever is malformed is left for the provider to judge.
"""

from collections.abc import Mapping

from msgspec import Struct

from workers.pipeline.fit import fields, limits, reasoning, seals, tools, turns
from workers.pipeline.fit.lesson import Lesson
from workers.pipeline.history.request import Request
from workers.pipeline.target import Target


class Fitted(Struct, frozen=True):
    request: Request
    dropped: tuple[str, ...]  # Settings and kinds of content that are left out or overridden.
    tool_aliases: Mapping[str, str]  # From the name that the target knows to the client's.


def fit(request: Request, target: Target, lesson: Lesson, prompt_tokens: int) -> Fitted:
    """`prompt_tokens` is an estimate."""
    provider = target.provider
    dropped: list[str] = []
    request = fields.rename(request, provider)
    request = fields.shorten_ids(request, provider)
    request = limits.fit(request, target, lesson.room or limits.room(target, prompt_tokens))
    if lesson.skips_thinking:
        request = reasoning.without_thinking(request)
        dropped.append("thinking")
    request = reasoning.fit(request, provider, dropped)
    request = fields.drop(request, fields.refused(provider), dropped)
    request = seals.without(request, lesson.seals)
    tool_aliases: dict[str, str] = {}
    request = tools.fit(request, provider, tool_aliases)
    request = turns.fit(request, provider, tool_aliases, dropped)
    return Fitted(request, tuple(dict.fromkeys(dropped)), tool_aliases)
