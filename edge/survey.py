"""A question to every process of the fleet, over pub/sub."""

import asyncio
import contextlib
import secrets
from typing import Any, TypeVar

from shared.queue.protocol import Note, Reload, Scrape
from shared.queue.pubsub import PubSub

Answer = TypeVar("Answer", bound=Note)


class Survey:
    def __init__(self, pubsub: PubSub) -> None:
        self._pubsub = pubsub
        self._open: dict[str, asyncio.Queue[Any]] = {}

    async def ask(self, question: type[Scrape | Reload], _: type[Answer], seconds: float) -> tuple[list[Answer], int]:
        """The answers that came in time, and how many processes gave none."""
        name = secrets.token_hex(8)
        arriving = self._open[name] = asyncio.Queue()
        answers: list[Answer] = []
        try:
            asked = await self._pubsub.broadcast(question(name, self._pubsub.name))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while len(answers) < asked:
                        answers.append(await arriving.get())
        finally:
            del self._open[name]
        return answers, asked - len(answers)

    def on_note(self, note: Note) -> None:
        if arriving := self._open.get(note.call):
            arriving.put_nowait(note)
