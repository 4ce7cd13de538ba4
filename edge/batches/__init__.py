"""Anthropic's Message Batches, and OpenAI's Files and Batches."""

from aiohttp import web

from edge.batches.anthropic import MessageBatches
from edge.batches.openai import Batches, Files
from edge.batches.service import Desk
from shared.server.role import Process


def add_routes(app: web.Application, process: Process) -> None:
    desk = Desk(process)
    app.add_routes([*MessageBatches(desk).routes(), *Files(desk).routes(), *Batches(desk).routes()])
