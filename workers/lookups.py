"""Requests that ask a provider a question and run no model."""

from shared import wire
from shared.dialects import MESSAGES
from shared.queue.protocol import Envelope
from workers.pipeline.call import Call
from workers.pipeline.history.request import Request
from workers.pipeline.planning.headers import forwarded_headers, forwarded_query
from workers.pipeline.route import Candidate, none_fits
from workers.pipeline.target import Target
from workers.pipeline.translate import Ineligible
from workers.prepare import Preparer
from workers.sink import Sink
from workers.transports import Outgoing, Transport


class Lookups:
    def __init__(self, preparer: Preparer, transport: Transport) -> None:
        self._preparer = preparer
        self._transport = transport

    async def count_tokens(self, call: Call, candidates: list[Candidate], sink: Sink) -> None:
        """Ask the target that would get the call. Where that cannot count, Claude Code still needs a figure."""
        unfit = []
        for target, _ in candidates:
            try:
                plan = await self._preparer.plan(call, target)
            except Ineligible as why:
                unfit.append(f"{target.name}: {why}")
                continue
            if plan.request.dialect is MESSAGES:
                return await self._forward(target, Outgoing.of(plan), sink)
            count = wire.dumps({"input_tokens": call.tokens})
            return await sink.send(count, last=True, status=200, headers=wire.JSON | {"x-kedge-estimated": "true"})
        raise none_fits(unfit)

    async def list_models(self, envelope: Envelope, sink: Sink) -> None:
        dialect = envelope.dialect
        [vendor] = self._preparer.catalog.targets(envelope, Request.of(dialect, {}))
        headers = forwarded_headers(envelope, vendor, dialect)
        query = forwarded_query(envelope, vendor, dialect)
        await self._forward(vendor, Outgoing(dialect, headers, None, envelope.action, query), sink)

    async def _forward(self, target: Target, outgoing: Outgoing, sink: Sink) -> None:
        async with self._transport.open(target, outgoing) as response:
            body = await response.whole()
            await sink.send(body, last=True, status=response.status, headers=wire.JSON | response.headers)
