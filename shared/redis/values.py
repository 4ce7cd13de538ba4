"""Reads that start at once and are awaited later, so that several share a round trip without a task for each."""

import asyncio
from collections.abc import Callable, Generator, Mapping
from typing import Any, Generic, TypeVar

from shared.redis.store import Store

Label = TypeVar("Label")
Result = TypeVar("Result")


class Values(Generic[Result]):
    _answer: asyncio.Future[Any] | None = None

    def __init__(
        self, store: Store, labels: Mapping[str, Label], read: Callable[[list[tuple[Label, bytes]]], Result]
    ) -> None:
        """`labels` is by key. `read` gets the label and the value of each key that exists."""
        self._answer = store.ask("MGET", *labels) if labels else None
        self._labels = labels.values()
        self._read: Callable[[list[Any]], Result] = read

    def __await__(self) -> Generator[Any, None, Result]:
        values = (yield from self._answer) if self._answer else ()
        return self._read([(label, value) for label, value in zip(self._labels, values, strict=True) if value])

    def __del__(self) -> None:
        if self._answer:
            self._answer.cancel()  # Where the call has failed before it got here, a fault need not be logged again.
