"""The worker process."""

import asyncio

from shared.server import access, role
from shared.server.role import Process
from workers.batches.runner import Runner
from workers.gateway import Gateway
from workers.intake import Intake
from workers.pipeline.edits.anchor import Level
from workers.services import Services


async def serve(process: Process) -> None:
    services = Services(process.config, process.store)
    # An edit must be replayed for as long as its conversation lasts, which a Redis that forgets cannot promise.
    level: Level = "off" if process.launch.volatile else "safe"
    gateway = Gateway(services, level)
    batches = Runner(process, level)
    intake = Intake(process, gateway.answer)
    app = access.application(process.config)
    role.add_probes(app, intake.is_taking_calls)
    app.router.add_get("/metrics", access.own_metrics)
    async with (
        role.listening(app, process),
        role.background(intake.beat(), services.meter.resend(), gateway.keep_warm.run()),
    ):
        await asyncio.gather(intake.take_calls(), batches.run())
    await services.close()
