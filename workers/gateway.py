"""One call, from its body to its reply: start reading here."""

import asyncio
import random
from dataclasses import replace

import structlog
from prometheus_client import Counter
from redis.exceptions import RedisError

from shared import wire
from shared.dialects import Dialect, Refusal
from shared.queue.protocol import Envelope
from shared.redis.store import refusal_for
from workers.attempt import Attempt, NoTextReply, route_headers
from workers.keep_warm import KeepWarm
from workers.pipeline.call import Call
from workers.pipeline.edits.anchor import Level
from workers.pipeline.history.request import Request
from workers.pipeline.planning import headers as address
from workers.pipeline.planning import thinking
from workers.pipeline.planning.plan import Plan, PlanOptions
from workers.pipeline.route import Candidate, none_fits
from workers.pipeline.translate import Ineligible, translate_error
from workers.prepare import Preparer
from workers.services import Services
from workers.sink import JSON, Sink, refuse
from workers.state import cooldowns
from workers.transports.http import Failure

FIRST_BACKOFF_SECONDS = 0.25
THINKING_DROPS = Counter("kedge_thinking_drops", "Conversations retried without thinking that was bound to other text.")
log = structlog.get_logger()


class Gateway:
    def __init__(self, services: Services, default_level: Level = "safe") -> None:
        self.services = services
        self.preparer = Preparer(services, default_level)
        self.keep_warm = KeepWarm(services)

    async def answer(self, envelope: Envelope, body: bytes, sink: Sink, patience: float | None = None) -> None:
        """Send the sink one whole reply or error. `patience` is how long to wait on a shared prefix being written."""
        try:
            if envelope.action == "models":
                return await self._list_models(envelope, sink)
            history = self.preparer.read(envelope, body)
            sink.started(bool(history.request.get("stream")))
            call, choices = await self.preparer.prepare(envelope, history)
            if envelope.action == "count_tokens":
                return await self._count_tokens(call, choices, sink)
            patience = self.services.config.cache.fan_out_wait_seconds if patience is None else patience
            await self._try_targets(call, choices, sink, patience)
        except Failure as failure:
            await sink.send(failure.body, last=True, status=failure.status, headers=failure.headers)
        except Refusal as refusal:
            await refuse(sink, envelope.dialect, refusal)
        except RedisError as fault:
            await refuse(sink, envelope.dialect, refusal_for(fault))
        except Exception:
            log.exception("call failed", request_id=envelope.request_id)
            await refuse(sink, envelope.dialect, Refusal(500, f"Kedge failed. Its log names {envelope.request_id}."))

    async def _try_targets(self, call: Call, choices: list[Candidate], sink: Sink, patience: float) -> None:
        """Try each target once; then, after a wait, those that may work by then."""
        settings = self.services.config.failover
        clock = asyncio.get_running_loop().time
        failures: dict[str, Failure] = {}
        unfit: list[str] = []
        queue = [(0.0, 0, choice) for choice in choices]  # When to try, how often it has been tried, and what.
        while queue:
            when, tries, (target, reason) = queue.pop(min(range(len(queue)), key=lambda n: queue[n][0]))
            if when > clock():
                await asyncio.sleep(when - clock())
            try:
                reason = "ineligible" if unfit and not failures else reason
                return await self._try_target(call, await self.preparer.plan(call, target), reason, sink, patience)
            except Ineligible as why:
                unfit.append(f"{target.name}: {why}")
            except Failure as failure:
                if not failure.may_work_elsewhere:
                    raise
                failures[target.id] = failure
                asked = failure.retry_after
                cooldowns.begin(self.services.store, target, settings.cooldown_seconds if asked is None else asked)
                wait = FIRST_BACKOFF_SECONDS * 2**tries * random.uniform(0.75, 1.25) if asked is None else asked
                if failure.may_work_again and tries < settings.retries and wait <= settings.longest_wait_seconds:
                    queue.append((clock() + wait, tries + 1, Candidate(target, "retry")))
        if failures:
            raise max(failures.values(), key=lambda failure: failure.answered)
        raise none_fits(unfit)

    async def _try_target(self, call: Call, plan: Plan, reason: str, sink: Sink, patience: float) -> None:
        """One attempt, and one more for each fault that a change to the request can mend."""
        is_extra = False
        while True:
            try:
                return await Attempt(self.services, call, plan, is_extra=is_extra).run(
                    sink, reason, self.keep_warm, patience
                )
            except NoTextReply:
                choices = PlanOptions(restore_tools=False, drop_thinking=call.history.thinks)
                is_extra = True
            except Failure as failure:
                if plan.options.drop_thinking or not thinking.may_recover(
                    call, plan.target, failure.status, failure.body
                ):
                    _reword(failure, plan, call.envelope.dialect, reason)
                    raise
                THINKING_DROPS.inc()
                choices = replace(plan.options, drop_thinking=True)
            plan = await self.preparer.plan(call, plan.target, choices)

    async def _count_tokens(self, call: Call, choices: list[Candidate], sink: Sink) -> None:
        """Ask the target that would get the call. Where that cannot count, Claude Code still needs a figure."""
        unfit = []
        for target, _ in choices:
            try:
                plan = await self.preparer.plan(call, target)
            except Ineligible as why:
                unfit.append(f"{target.name}: {why}")
                continue
            if plan.request.dialect == "messages":
                return await self._forward("messages", plan.url, plan.headers, plan.request.encode(), sink)
            count = wire.dumps({"input_tokens": call.tokens})
            return await sink.send(count, last=True, status=200, headers=JSON | {"x-kedge-estimated": "true"})
        raise none_fits(unfit)

    async def _list_models(self, envelope: Envelope, sink: Sink) -> None:
        [vendor] = self.services.catalog.targets(envelope, Request.of(envelope.dialect, {}))
        url = address.url(envelope, vendor, envelope.dialect)
        headers = address.headers(envelope, vendor, envelope.dialect)
        await self._forward(envelope.dialect, url, headers, None, sink)

    async def _forward(
        self, dialect: Dialect, url: str, headers: dict[str, str], body: bytes | None, sink: Sink
    ) -> None:
        async with self.services.upstream.open(dialect, url, headers, body) as answer:
            await sink.send(await answer.whole(), last=True, status=answer.status, headers=JSON | answer.headers)


def _reword(failure: Failure, plan: Plan, client: Dialect, reason: str) -> None:
    failure.headers |= route_headers(plan, reason)
    if plan.request.dialect != client:
        failure.status, failure.body = translate_error(failure.status, failure.body, plan.request.dialect, client)
        failure.headers |= JSON
