"""What targets' refusals have shown. Each tenant learns for itself, since an error can quote a request's own text."""

from collections.abc import Sequence

import msgspec

from shared.redis import keys
from shared.redis.store import Store
from shared.redis.values import Values
from workers.pipeline.call import Call
from workers.pipeline.fit import seals
from workers.pipeline.fit.lesson import NO_LESSON, Lesson
from workers.pipeline.history.chain import History
from workers.pipeline.target import Target

FACT_SECONDS = 6 * 3600  # A server may be started again with other limits, and one refusal teaches them anew.


class Lessons:
    def __init__(self, store: Store, conversation_seconds: float) -> None:
        self._store = store
        self._conversation_seconds = conversation_seconds

    def of(self, tenant: str, history: History, targets: Sequence[Target]) -> Values[dict[str, Lesson]]:
        """By target id, for those that have any."""
        scopes = ["", *filter(None, [seals.first(history)])]
        ids = {keys.LESSON(tenant, target.id + scope): target.id for target in targets for scope in scopes}
        return Values(self._store, ids, _merged)

    def keep(self, call: Call, target: Target, lesson: Lesson) -> None:
        tenant = call.envelope.tenant
        if lesson.facts:
            self._set(keys.LESSON(tenant, target.id), Lesson(facts=lesson.facts), FACT_SECONDS)
        if lesson.seals and (scope := seals.first(call.history)):
            self._set(keys.LESSON(tenant, target.id + scope), Lesson(seals=lesson.seals), self._conversation_seconds)

    def _set(self, key: str, lesson: Lesson, seconds: float) -> None:
        self._store.tell("SET", key, msgspec.msgpack.encode(lesson), "PX", max(1, round(seconds * 1000)))


def _merged(stored: list[tuple[str, bytes]]) -> dict[str, Lesson]:
    found: dict[str, Lesson] = {}
    for target, value in stored:
        lesson = msgspec.msgpack.decode(value, type=Lesson)
        found[target] = Lesson(found.get(target, NO_LESSON).facts | lesson.facts, lesson.seals)
    return found
