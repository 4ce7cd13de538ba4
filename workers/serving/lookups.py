"""Requests that ask a provider a question and run no model."""

import contextlib

from shared import wire
from shared.dialects import MESSAGES
from shared.queue.protocol import Envelope
from workers.pipeline.call import Call
from workers.pipeline.history.request import Request
from workers.pipeline.planning.headers import forwarded_headers, forwarded_query
from workers.pipeline.planning.plan import Plan
from workers.pipeline.route import Candidate
from workers.pipeline.target import Target
from workers.pipeline.translate import Ineligible
from workers.serving.prepare import Preparer
from workers.sink import Sink
from workers.transports import Outgoing, Transport
from workers.transports.failure import Failure


class Lookups:
    def __init__(self, preparer: Preparer, transport: Transport) -> None:
        self._preparer = preparer
        self._transport = transport

    async def count_tokens(self, call: Call, candidates: list[Candidate], sink: Sink) -> None:
        """Ask the target that would get the call. Where that cannot count, Claude Code still needs a figure."""
        for target, _ in candidates:
            with contextlib.suppress(Ineligible):
                plan = await self._preparer.plan(call, target)
                if plan.request.dialect is MESSAGES and await self._ask_for_count(plan, sink):
                    return
                break
        count = wire.dumps({"input_tokens": call.tokens})
        await sink.send(count, last=True, status=200, headers=wire.JSON | {"x-kedge-estimated": "true"})

    async def list_models(self, envelope: Envelope, sink: Sink) -> None:
        dialect = envelope.dialect
        [vendor] = self._preparer.catalog.targets(envelope, Request.of(dialect, {}))
        headers = forwarded_headers(envelope, vendor, dialect)
        query = forwarded_query(envelope, vendor, dialect)
        await self._forward(vendor, Outgoing(dialect, headers, None, envelope.action, query), sink)

    async def _ask_for_count(self, plan: Plan, sink: Sink) -> bool:
        """Whether the target had a figure. Only the dialect's own vendor is believed that the request is at fault."""
        try:
            async with self._transport.open(plan.target, Outgoing.of(plan)) as response:
                body = await response.whole()
            count = wire.loads(body)["input_tokens"]
        except Failure as failure:
            is_vendor = plan.target.provider.preset == MESSAGES.vendor
            if is_vendor and failure.status not in (404, 405) and not failure.may_work_elsewhere:
                raise
            return False
        except wire.MALFORMED:
            return False
        if type(count) is not int or count <= 0:
            return False
        await sink.send(body, last=True, status=200, headers=wire.JSON | response.headers)
        return True

    async def _forward(self, target: Target, outgoing: Outgoing, sink: Sink) -> None:
        async with self._transport.open(target, outgoing) as response:
            body = await response.whole()
            await sink.send(body, last=True, status=response.status, headers=wire.JSON | response.headers)
