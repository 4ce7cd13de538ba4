"""Tries each target once; then, after a wait, those that may work by then."""

import asyncio
import math
import random
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from shared.config import limits
from workers.pipeline.fit.complaints import outgrown_window
from workers.pipeline.route import Candidate, none_fits
from workers.pipeline.translate import Ineligible
from workers.state.cooldowns import Cooldowns
from workers.transports.failure import Failure

FIRST_BACKOFF_SECONDS = 0.25


class _Try(NamedTuple):
    candidate: Candidate
    due: float = 0
    earlier: int = 0  # Tries of this target so far.


class Failover:
    def __init__(self, settings: limits.Failover, cooldowns: Cooldowns) -> None:
        self._settings = settings
        self._cooldowns = cooldowns

    async def run(
        self, tenant: str, candidates: Sequence[Candidate], serve: Callable[[Candidate], Awaitable[None]]
    ) -> None:
        """`serve` raises `Ineligible` or `Failure` only while the client has had no part of a reply."""
        clock = asyncio.get_running_loop().time
        failures: dict[str, Failure] = {}
        unfit: list[str] = []
        queue = [_Try(candidate) for candidate in candidates]
        while queue:
            queue.sort(key=lambda turn: turn.due)
            turn = queue.pop(0)
            if turn.due > clock():
                await asyncio.sleep(turn.due - clock())
            target = turn.candidate.target
            reason = "ineligible" if unfit and not failures else turn.candidate.reason
            try:
                return await serve(Candidate(target, reason))
            except Ineligible as why:
                unfit.append(f"{target.name}: {why}")
            except Failure as failure:
                failures[target.id] = failure
                if window := outgrown_window(target, failure.status, failure.body):
                    queue = [later for later in queue if (later.candidate.target.window or math.inf) > window]
                    if queue:
                        continue
                is_callers_key = target.is_callers and failure.status in (401, 403)  # Only the caller can renew it.
                if not failure.may_work_elsewhere and (is_callers_key or not failure.is_denial):
                    raise
                self._cooldowns.begin(tenant, target, failure, self._settings.cooldown_seconds)
                if (wait := self._wait_to_retry(failure, turn.earlier)) is not None:
                    queue.append(_Try(Candidate(target, "retry"), clock() + wait, turn.earlier + 1))
        if failures:
            raise max(failures.values(), key=lambda failure: (not failure.is_denial, failure.answered))
        raise none_fits(unfit)

    def _wait_to_retry(self, failure: Failure, earlier: int) -> float | None:
        """None if the target is not worth another try."""
        if not failure.may_work_again or earlier >= self._settings.retries:
            return None
        wait = failure.retry_after
        if wait is None:
            wait = FIRST_BACKOFF_SECONDS * 2**earlier * random.uniform(0.75, 1.25)
        return wait if wait <= self._settings.longest_wait_seconds else None
