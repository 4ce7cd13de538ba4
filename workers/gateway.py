"""One call, from its body to its reply: start reading here."""

import asyncio
import random
from dataclasses import replace
from typing import NamedTuple

import structlog
from prometheus_client import Counter
from redis.exceptions import RedisError

from shared import wire
from shared.config.settings import Config
from shared.dialects.errors import Refusal
from shared.queue.protocol import Envelope
from shared.redis.store import refusal_for
from workers.exchange import Attempt, NoTextReply, Sender
from workers.lookups import Lookups
from workers.pipeline.call import Call
from workers.pipeline.planning import thinking
from workers.pipeline.planning.headers import route_headers
from workers.pipeline.planning.plan import PlanOptions
from workers.pipeline.route import Candidate, none_fits
from workers.pipeline.target import Target
from workers.pipeline.translate import Ineligible, translate_error
from workers.prepare import Preparer
from workers.sink import Sink, refuse
from workers.state.cooldowns import Cooldowns
from workers.transports.failure import Failure

FIRST_BACKOFF_SECONDS = 0.25
THINKING_DROPS = Counter("kedge_thinking_drops", "Conversations retried without thinking that was bound to other text.")
log = structlog.get_logger()


class _Try(NamedTuple):
    target: Target
    reason: str
    due: float = 0
    earlier: int = 0  # Tries of this target so far.


class Gateway:
    """`assembly.build_gateway` makes one."""

    def __init__(self, config: Config, preparer: Preparer, sender: Sender, cooldowns: Cooldowns) -> None:
        self.preparer = preparer
        self.sender = sender
        self._failover = config.failover
        self._patience = config.cache.fan_out_wait_seconds
        self._cooldowns = cooldowns
        self._lookups = Lookups(preparer, sender.transport)

    async def answer(self, envelope: Envelope, body: bytes, sink: Sink, patience: float | None = None) -> None:
        """Send the sink one whole reply or error. `patience` is how long to wait on a shared prefix being written."""
        try:
            if envelope.action == "models":
                return await self._lookups.list_models(envelope, sink)
            history = self.preparer.read(envelope, body)
            sink.started(bool(history.request.get("stream")))
            call, candidates = await self.preparer.prepare(envelope, history)
            if envelope.action == "count_tokens":
                return await self._lookups.count_tokens(call, candidates, sink)
            await self._try_targets(call, candidates, sink, self._patience if patience is None else patience)
        except Failure as failure:
            await sink.send(failure.body, last=True, status=failure.status, headers=failure.headers)
        except Refusal as refusal:
            await refuse(sink, envelope.dialect, refusal)
        except RedisError as fault:
            await refuse(sink, envelope.dialect, refusal_for(fault))
        except Exception:
            log.exception("call failed", request_id=envelope.request_id)
            await refuse(sink, envelope.dialect, Refusal(500, f"Kedge failed. Its log names {envelope.request_id}."))

    async def close(self) -> None:
        await self.sender.transport.close()

    async def _try_targets(self, call: Call, candidates: list[Candidate], sink: Sink, patience: float) -> None:
        """Try each target once; then, after a wait, those that may work by then."""
        clock = asyncio.get_running_loop().time
        failures: dict[str, Failure] = {}
        unfit: list[str] = []
        queue = [_Try(target, reason) for target, reason in candidates]
        while queue:
            queue.sort(key=lambda turn: turn.due)
            turn = queue.pop(0)
            if turn.due > clock():
                await asyncio.sleep(turn.due - clock())
            reason = "ineligible" if unfit and not failures else turn.reason
            try:
                plan = await self.preparer.plan(call, turn.target)
                return await self._try_target(Attempt(call, plan, reason, patience), sink)
            except Ineligible as why:
                unfit.append(f"{turn.target.name}: {why}")
            except Failure as failure:
                if not failure.may_work_elsewhere:
                    raise
                failures[turn.target.id] = failure
                asked = failure.retry_after
                self._cooldowns.begin(turn.target, self._failover.cooldown_seconds if asked is None else asked)
                if (wait := self._wait_to_retry(failure, turn.earlier)) is not None:
                    queue.append(_Try(turn.target, "retry", clock() + wait, turn.earlier + 1))
        if failures:
            raise max(failures.values(), key=lambda failure: failure.answered)
        raise none_fits(unfit)

    def _wait_to_retry(self, failure: Failure, earlier: int) -> float | None:
        """None if the target is not worth another try."""
        if not failure.may_work_again or earlier >= self._failover.retries:
            return None
        wait = failure.retry_after
        if wait is None:
            wait = FIRST_BACKOFF_SECONDS * 2**earlier * random.uniform(0.75, 1.25)
        return wait if wait <= self._failover.longest_wait_seconds else None

    async def _try_target(self, attempt: Attempt, sink: Sink) -> None:
        """One attempt, and one more for each fault that a change to the request can mend."""
        call = attempt.call
        target = attempt.plan.target
        while True:
            options = attempt.plan.options
            try:
                return await self.sender.send(attempt, sink)
            except NoTextReply:
                options = PlanOptions(restore_tools=False, drop_thinking=call.history.thinks)
                attempt = replace(attempt, is_extra=True)
            except Failure as failure:
                if options.drop_thinking or not thinking.may_recover(call, target, failure.status, failure.body):
                    _reword(failure, attempt)
                    raise
                THINKING_DROPS.inc()
                options = replace(options, drop_thinking=True)
            attempt = replace(attempt, plan=await self.preparer.plan(call, target, options))


def _reword(failure: Failure, attempt: Attempt) -> None:
    plan = attempt.plan
    client = attempt.call.envelope.dialect
    failure.headers |= route_headers(plan.target, attempt.reason, plan.dropped)
    if plan.request.dialect is not client:
        failure.status, failure.body = translate_error(failure.status, failure.body, plan.request.dialect, client)
        failure.headers |= wire.JSON
