"""The model routes. The body stays opaque here: the worker parses it, once."""

import asyncio
import contextlib
import time
from collections.abc import Sequence
from functools import partial

import structlog
from aiohttp import web
from prometheus_client import Counter

from edge import labels, rate
from edge.bodies import Bodies
from edge.dispatch import Dispatcher
from edge.paths import with_any_prefix
from edge.pending import Pending
from edge.relay import Relay
from shared.config.tenants import allows
from shared.dialects import DIALECTS, Dialect
from shared.dialects.errors import Refusal, unavailable
from shared.queue.protocol import Envelope
from shared.redis.fullness import Fullness
from shared.server import refusals
from shared.server.access import CALLER, REQUEST_ID, dialect_of, holds_key
from shared.server.role import Process
from shared.telemetry import tracing

REQUESTS = Counter("kedge_requests", "Model requests, by the status that they got.", ["tenant", "dialect", "status"])
# These describe the connection to the edge, not the request.
_LOCAL_HEADERS = (
    *("host", "connection", "keep-alive", "upgrade", "transfer-encoding", "trailer", "expect", "cookie", "origin"),
    *("content-", "accept-encoding", "proxy-", "forwarded", "x-forwarded-", "x-real-ip", "sec-"),
)
LOG_AFTER_SECONDS = 0.001  # A client on this machine may need the edge's core to read its reply.
log = structlog.get_logger()


def envelope_of(request: web.Request, dialect: Dialect, action: str = "") -> Envelope:
    caller = request[CALLER]
    headers = {
        name: ",".join(request.headers.getall(name))
        for name in map(str.lower, request.headers)
        if not name.startswith(_LOCAL_HEADERS) and name not in caller.key_headers
    }
    headers = {name: value for name, value in headers.items() if _may_leave(value)}
    query = "&".join(filter(_may_leave, request.rel_url.raw_query_string.split("&")))
    envelope = Envelope(request[REQUEST_ID], caller.tenant, dialect.name, action, query, headers)
    envelope.session = labels.session_of(headers)
    envelope.tags = dict(labels.tags_of(request))
    envelope.trace = tracing.context_in(headers)
    if key := caller.key:
        envelope.key = key.id
        envelope.tags |= key.tags
        envelope.key_models = key.models
        envelope.key_budget_usd = key.budget_usd
        envelope.key_budget_period = key.budget_period
    return envelope


def _may_leave(text: str) -> bool:
    return text.isprintable() and not holds_key(text)


def _span_facts(request: web.Request, envelope: Envelope, status: int) -> tracing.Facts:
    return {
        "http.request.method": request.method,
        "http.route": request.path,
        "http.response.status_code": status,
        "url.path": request.path,
        "url.scheme": request.scheme,
        "kedge.request_id": envelope.request_id,
        "kedge.tenant": envelope.tenant,
    }


class Calls:
    def __init__(self, process: Process, dispatcher: Dispatcher) -> None:
        self._process = process
        self._dispatcher = dispatcher
        self._bodies = Bodies(process.config.limits)
        self._fullness = Fullness(process.store)

    def add_routes(self, app: web.Application) -> None:
        routes = [
            web.get("/v1/models", self._models),
            web.get("/v1/models/{name:.+}", self._model),
            web.post("/v1/embeddings", partial(self._call, "embeddings")),
        ]
        for dialect in DIALECTS.values():
            routes.append(web.post(dialect.route, partial(self._call, "")))
            routes.append(web.get(dialect.route, _decline_websocket))
            routes += [web.post(f"{dialect.route}/{action}", partial(self._call, action)) for action in dialect.actions]
        app.add_routes(with_any_prefix(routes))

    async def _call(self, action: str, request: web.Request) -> web.StreamResponse:
        envelope = envelope_of(request, dialect_of(request), action)
        began = time.monotonic()
        status = 499  # As proxies log a client that hangs up.
        span = tracing.begin("SERVER", f"{request.method} {request.path}", envelope.trace)
        envelope.trace = span.context
        try:
            await self._check_storage(envelope)
            await rate.take(self._process, envelope.tenant)
            with contextlib.ExitStack() as held:
                body = b"" if action == "models" else await self._bodies.read(request, held)
                call = Pending(envelope, body, held.close)
                del body  # The call lets go of it once a worker has it.
                async with self._dispatcher.running(call):
                    response = await Relay(request, self._dispatcher, call, self._process.config.limits).respond()
            status = response.status
            return response
        except Refusal as refusal:
            status = refusal.status
            refusals.note(self._process.store, envelope, refusal)
            raise
        except Exception:
            status = 503
            raise
        finally:
            REQUESTS.labels(envelope.tenant, envelope.dialect.name, status).inc()
            span.end(_span_facts(request, envelope, status), error=str(status) if status >= 500 else None)
            took = round(time.monotonic() - began, 3)
            facts = {"request_id": envelope.request_id, "tenant": envelope.tenant, "status": status, "seconds": took}
            asyncio.get_running_loop().call_later(LOG_AFTER_SECONDS, partial(log.info, "request", **facts))

    async def _check_storage(self, envelope: Envelope) -> None:
        """The last of Redis's memory is kept for other tenants, if there are any."""
        if envelope.action in ("models", "count_tokens"):
            return
        if await self._fullness.is_full_for(envelope.tenant) and self._has_neighbours(envelope.tenant):
            raise unavailable(f"Kedge's Redis is nearly full, and tenant {envelope.tenant} has used its share.")

    def _has_neighbours(self, tenant: str) -> bool:
        """A team of one tenant has a second for its admin's key, which needs no room."""
        others = (key for key in self._process.keys.all() if key.tenant != tenant and not key.has_ended)
        return not all(map(self._process.config.is_admin, others))

    async def _models(self, request: web.Request) -> web.StreamResponse:
        """The names in the config, in a list that both SDKs read. With none there, the vendor's own list."""
        config = self._process.config
        of_tenant, of_key = self._allowed(request)
        if not config.models and "*" in of_tenant and "*" in of_key:
            return await self._call("models", request)
        names = [name for name in dict.fromkeys([*config.models, *of_tenant, *of_key]) if "*" not in name]
        names = [name for name in names if allows(of_tenant, name) and allows(of_key, name)]
        page = {"has_more": False, "first_id": names[0] if names else None, "last_id": names[-1] if names else None}
        return web.json_response({"object": "list", "data": list(map(_model_entry, names))} | page)

    async def _model(self, request: web.Request) -> web.Response:
        name = request.match_info["name"]
        config = self._process.config
        if not config.model(name) or not all(allows(patterns, name) for patterns in self._allowed(request)):
            raise Refusal(404, "Kedge describes only the models that its config lists for you.")
        return web.json_response(_model_entry(name))

    def _allowed(self, request: web.Request) -> tuple[Sequence[str], Sequence[str]]:
        """The patterns of the caller's tenant, and of its key. A model must match both."""
        caller = request[CALLER]
        return self._process.config.tenant(caller.tenant).models, caller.key.models if caller.key else ("*",)


def _model_entry(name: str) -> dict[str, str | int]:
    anthropic = {"type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z"}
    return {"id": name, "object": "model", "owned_by": "kedge", "created": 0, **anthropic}


async def _decline_websocket(request: web.Request) -> web.Response:
    if "upgrade" in request.headers:
        raise Refusal(426, "Kedge does not speak WebSocket. Use POST.")  # On a 426, Codex falls back at once.
    raise Refusal(405, f"Use POST for {request.path}.")
