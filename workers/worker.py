"""The worker process."""

import asyncio

from shared.config.savings import Level
from shared.server import access, role
from shared.server.role import Process
from workers.assembly import build_gateway
from workers.batches.runner import Runner
from workers.intake import Intake
from workers.state.meter import Meter


async def serve(process: Process) -> None:
    meter = Meter(process.store)
    # An edit must be replayed for as long as its conversation lasts, which a Redis that forgets cannot promise.
    level: Level = "off" if process.launch.volatile else "safe"
    gateway = build_gateway(process.config, process.store, meter, level)
    batches = Runner(process, level)
    intake = Intake(process, gateway.answer)
    app = access.application(process.config)
    role.add_probes(app, intake.is_taking_calls)
    app.router.add_get("/metrics", access.own_metrics)
    async with (
        role.listening(app, process),
        role.background(intake.beat(), meter.resend(), gateway.sender.keep_warm.run()),
    ):
        await asyncio.gather(intake.take_calls(), batches.run())
    meter.flush()
    await gateway.close()
