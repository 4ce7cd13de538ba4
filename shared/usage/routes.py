"""The usage API, which both the edge and the aggregator serve."""

from functools import partial

from aiohttp import web

from shared.server.access import CALLER
from shared.server.role import Process
from shared.usage import answers, remote
from shared.usage.query import ROUTES, Query, Question
from shared.usage.sources import Sources

HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}


def add_routes(app: web.Application, process: Process) -> None:
    app.add_routes(web.get(f"/v1/usage/{route}", partial(_handle, process, route)) for route in ROUTES)


async def _handle(process: Process, route: str, request: web.Request) -> web.Response:
    redis = process.store.client
    settings = process.config.usage
    caller = request[CALLER]
    parameters = [(_text(name), _text(value)) for name, value in request.query.items()]
    question = Question(route, parameters, caller.tenant, caller.admin)
    query = Query(question, settings)
    has_database = settings.database is not None
    answer = await remote.ask(redis, question, is_expected=has_database)
    answer = answer or await answers.answer(query, Sources(redis, process.keys), has_database=has_database)
    return web.Response(body=answer.body, headers=HEADERS | answer.headers | {"content-type": answer.content_type})


def _text(given: str) -> str:
    """Bytes of a URL that are not UTF-8 arrive as lone surrogates."""
    return given.encode(errors="replace").decode()
