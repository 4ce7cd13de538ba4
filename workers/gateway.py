"""One call, from its body to its reply: start reading here."""

from functools import partial

import structlog
from msgspec.structs import replace
from redis.exceptions import RedisError

from shared import wire
from shared.config.settings import Config
from shared.dialects.errors import Refusal
from shared.queue.protocol import Envelope
from shared.redis.faults import refusal_for
from shared.redis.store import Store
from shared.server import refusals
from workers.pipeline.call import Call
from workers.pipeline.planning.headers import route_headers
from workers.pipeline.planning.plan import PlanOptions
from workers.pipeline.route import Candidate
from workers.pipeline.translate import translate_error
from workers.serving.embeddings import Embeddings
from workers.serving.exchange import Attempt, NoTextReply, Sender
from workers.serving.failover import Failover
from workers.serving.lighten import Lightening
from workers.serving.lookups import Lookups
from workers.serving.prepare import Preparer
from workers.serving.refit import Refit
from workers.sink import Sink, refuse
from workers.transports.failure import Failure

log = structlog.get_logger()


class Gateway:
    """`assembly.build_gateway` makes one."""

    def __init__(
        self,
        config: Config,
        store: Store,
        preparer: Preparer,
        sender: Sender,
        failover: Failover,
        embeddings: Embeddings,
    ) -> None:
        self.preparer = preparer
        self.sender = sender
        self._store = store
        self._failover = failover
        self._embeddings = embeddings
        self._patience = config.cache.fan_out_wait_seconds
        self._lookups = Lookups(preparer, sender.transport)

    async def answer(self, envelope: Envelope, body: bytes, sink: Sink, patience: float | None = None) -> None:
        """Send the sink one whole reply or error. `patience` is how long to wait on a shared prefix being written."""
        try:
            if envelope.action == "models":
                return await self._lookups.list_models(envelope, sink)
            if envelope.action == "embeddings":
                return await self._embeddings.answer(envelope, body, sink)
            history = await self.preparer.read(envelope, body)
            del body  # The history has it on loan, and can give it up.
            sink.started(bool(history.request.get("stream")))
            call, candidates = await self.preparer.prepare(envelope, history)
            if envelope.action == "count_tokens":
                return await self._lookups.count_tokens(call, candidates, sink)
            patience = self._patience if patience is None else patience
            await self._failover.run(envelope.tenant, candidates, partial(self._try_target, call, sink, patience))
        except Failure as failure:
            await sink.send(failure.body, last=True, status=failure.status, headers=failure.headers)
        except Refusal as refusal:
            refusals.note(self._store, envelope, refusal)
            await refuse(sink, envelope.dialect, refusal)
        except RedisError as fault:
            await refuse(sink, envelope.dialect, refusal_for(fault))
        except Exception:
            log.exception("call failed", request_id=envelope.request_id)
            await refuse(sink, envelope.dialect, Refusal(500, f"Kedge failed. Its log names {envelope.request_id}."))

    async def close(self) -> None:
        await self.sender.transport.close()

    async def _try_target(self, call: Call, sink: Sink, patience: float, candidate: Candidate) -> None:
        """One attempt, and one more for each fault that a change to the request can mend."""
        target = candidate.target
        attempt = Attempt(call, await self.preparer.plan(call, target), candidate.reason, patience)
        refit = Refit(call, self.preparer)
        while True:
            try:
                return await self.sender.send(attempt, Lightening(sink, call, attempt.plan))
            except NoTextReply:
                lesson = attempt.plan.lesson
                options = PlanOptions(restore_tools=False, drop_thinking=call.history.thinks, lesson=lesson)
                attempt = replace(attempt, plan=await self.preparer.plan(call, target, options), is_extra=True)
            except Failure as failure:
                if not (mended := await refit.after(attempt.plan, failure)):
                    _reword(failure, attempt)
                    raise
                attempt = replace(attempt, plan=mended)


def _reword(failure: Failure, attempt: Attempt) -> None:
    plan = attempt.plan
    client = attempt.call.envelope.dialect
    failure.headers |= route_headers(plan.target, attempt.reason, plan.dropped)
    status, body = translate_error(failure.status, failure.body, plan.request.dialect, client)
    if body is not failure.body:
        failure.status = status
        failure.body = body
        failure.headers |= wire.JSON
