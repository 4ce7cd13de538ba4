"""The worker process."""

import asyncio

from shared.config.savings import Level
from shared.queue.protocol import Envelope
from shared.server import access, role
from shared.server.role import Process
from shared.telemetry import tracing
from workers.assembly import build_gateway
from workers.batches.runner import Runner
from workers.queue.intake import Intake
from workers.sink import Sink
from workers.spending.budget_alerts import BudgetAlerts
from workers.spending.meter import Meter

HANDOVER_POLL_SECONDS = 1


async def serve(process: Process) -> None:
    meter = Meter(process.store)
    # An edit must be replayed for as long as its conversation lasts, which a Redis that forgets cannot promise.
    level: Level = "off" if process.launch.volatile else "safe"
    gateway = CurrentGateway(process, meter, level)
    batches = Runner(process, level)
    intake = Intake(process, gateway.answer)
    app = access.application(process)
    role.add_probes(app, intake.is_taking_calls)
    app.router.add_get("/metrics", access.own_metrics)
    async with (
        role.listening(app, process),
        role.background(intake.beat(), meter.beat(), gateway.keep_warm(), BudgetAlerts(process).run()),
    ):
        await asyncio.gather(intake.take_calls(), batches.run())
    await gateway.close()


class CurrentGateway:
    """A reload builds a new gateway for the calls that follow. Those in flight keep theirs."""

    def __init__(self, process: Process, meter: Meter, level: Level) -> None:
        self._process = process
        self._meter = meter
        self._level = level
        self._gateway = build_gateway(process.config, process.store, meter, level)
        self._reloaded = asyncio.Event()
        process.on_reload.append(self._rebuild)

    async def answer(self, envelope: Envelope, body: bytes, sink: Sink) -> None:
        span = tracing.begin("CONSUMER", "process call", envelope.trace)
        envelope.trace = span.context
        answering = self._gateway.answer(envelope, body, sink)
        del body  # A long stream should not hold it.
        try:
            await answering
        finally:
            span.end({"kedge.request_id": envelope.request_id, "kedge.tenant": envelope.tenant})

    async def keep_warm(self) -> None:
        async with asyncio.TaskGroup() as generations:
            while True:
                generations.create_task(self._keep_warm_for_one_config())
                await self._reloaded.wait()
                self._reloaded.clear()

    async def close(self) -> None:
        await self._gateway.close()

    async def _keep_warm_for_one_config(self) -> None:
        """Conversations that wait through a reload are still pinged, unless it changed `cache` or a provider."""
        keep_warm = self._gateway.sender.keep_warm
        config = self._process.config
        async with role.background(keep_warm.run()):
            while (now := self._process.config).cache == config.cache and now.providers == config.providers:
                if keep_warm is not self._gateway.sender.keep_warm and keep_warm.next_due() is None:
                    return
                await asyncio.sleep(HANDOVER_POLL_SECONDS)

    def _rebuild(self) -> None:
        process = self._process
        self._gateway = build_gateway(process.config, process.store, self._meter, self._level, earlier=self._gateway)
        self._reloaded.set()
