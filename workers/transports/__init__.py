"""How a request reaches a provider."""

import re
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

from shared import sse
from shared.config.providers import Provider
from shared.dialects import Dialect
from workers.pipeline.history.request import Request
from workers.pipeline.planning.plan import Plan
from workers.pipeline.target import Target


class Outgoing(NamedTuple):
    """A request with no credential yet. A model call is not encoded, since a cloud changes the body and signs it."""

    dialect: Dialect
    headers: Mapping[str, str]
    body: Request | bytes | None  # None makes it a GET.
    action: str = ""  # As in `Envelope`.
    query: str = ""
    path: str = ""  # Under the base URL, in place of the dialect's own.

    @classmethod
    def of(cls, plan: Plan) -> "Outgoing":
        return cls(plan.request.dialect, plan.headers, plan.request, plan.action, plan.query)


class Response(Protocol):
    """A success, of which only the head has been read."""

    status: int
    headers: dict[str, str]  # Those that the client may see.
    content_type: str
    sent_bytes: int  # Of the request.

    def events(self, opaque: re.Pattern[bytes] | None) -> AsyncIterator[list[sse.Event]]:
        """The events of a stream, in the groups in which they arrive. `opaque` is as for `sse.Reader`."""

    def pieces(self) -> AsyncIterator[bytes]: ...

    async def whole(self) -> bytes: ...

    async def finish(self) -> None:
        """Wait a moment for the end of the response: only then can its connection be used again."""


class Transport(Protocol):
    def account(self, provider: Provider, credential: Mapping[str, str]) -> str:
        """Names the owner of the cache. It is stored, so it must not change while the owner stays the same."""

    def open(self, target: Target, outgoing: Outgoing) -> AbstractAsyncContextManager[Response]:
        """Any fault on the way, and any status but a success, is a `Failure`."""

    async def close(self) -> None: ...
