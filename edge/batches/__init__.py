"""Anthropic's Message Batches, and OpenAI's Files and Batches."""

from aiohttp import web

from edge.batches.anthropic import MessageBatches
from edge.batches.openai import Batches, Files
from edge.batches.service import BatchService
from edge.paths import with_any_prefix
from shared.server.role import Process


def add_routes(app: web.Application, process: Process) -> None:
    service = BatchService(process)
    routes = [*MessageBatches(service).routes(), *Files(service).routes(), *Batches(service).routes()]
    app.add_routes(with_any_prefix(routes))
