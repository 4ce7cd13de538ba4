"""The edge process."""

import asyncio

from aiohttp import web

from edge import batches, dashboard
from edge.admin import Admin
from edge.calls import LOG_AFTER_SECONDS, Calls
from edge.dispatch import Dispatcher
from edge.fleet_metrics import FleetMetrics
from edge.survey import Survey
from shared.queue.protocol import AnyNote, Metrics, Reloaded
from shared.server import access, role
from shared.server.role import Process
from shared.usage import routes as usage


async def serve(process: Process) -> None:
    dispatcher = Dispatcher(process)
    survey = Survey(process.pubsub)
    fleet_metrics = FleetMetrics(process, survey)

    def on_note(note: AnyNote) -> None:
        if isinstance(note, Metrics | Reloaded):
            survey.on_note(note)
        else:
            dispatcher.on_note(note)

    process.pubsub.on_note = on_note
    process.pubsub.on_gone = dispatcher.on_gone
    app = access.application(process)
    role.add_probes(app, dispatcher.has_worker)
    app.add_routes([web.get("/metrics", fleet_metrics.handle), web.get("/api/hello", _hello)])
    Calls(process, dispatcher).add_routes(app)
    app.add_routes(Admin(process, survey).routes())
    batches.add_routes(app, process)
    usage.add_routes(app, process)
    dashboard.add_routes(app)
    async with role.background(dispatcher.watch()), role.listening(app, process):
        await process.stopping.wait()
    await asyncio.sleep(2 * LOG_AFTER_SECONDS)  # For the last calls' lines.


async def _hello(_: web.Request) -> web.Response:
    """Claude Code's check of the connection."""
    return web.Response()
