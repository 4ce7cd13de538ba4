"""Lets a call go of what it no longer needs once its reply has begun, since no other attempt can follow."""

from dataclasses import dataclass

from workers.offload import LIGHT_BYTES
from workers.pipeline.call import Call
from workers.pipeline.history.part import shrink_all
from workers.pipeline.planning.ping import may_ping
from workers.pipeline.planning.plan import Plan
from workers.sink import Sink


@dataclass
class Lightening:
    """The sink of one attempt."""

    sink: Sink
    call: Call
    plan: Plan
    has_begun: bool = False

    def started(self, stream: bool) -> None:
        self.sink.started(stream)

    async def confirm(self) -> None:
        await self.sink.confirm()
        if self.call.history.unread_bytes > LIGHT_BYTES:  # The reply may be minutes away.
            shrink_all(self.call.history.request.turns)

    def lightened(self) -> None:
        self.sink.lightened()

    async def send(self, data: bytes, *, last: bool, status: int = 0, headers: dict[str, str] | None = None) -> None:
        await self.sink.send(data, last=last, status=status, headers=headers)
        if not self.has_begun:
            self.has_begun = True
            self._lighten()

    def _lighten(self) -> None:
        history = self.call.history
        given = history.request
        shrink_all(given.turns + self.call.anchored.turns + self.plan.request.turns)
        is_sent_again = self.call.snapshot.keeps_warm and may_ping(self.plan)
        if given.loan and not is_sent_again:
            given.loan.end(sparing=history.declaring)
            if self.plan.request.dialect is given.dialect:  # A translation is as large as the body, and stays.
                self.lightened()
