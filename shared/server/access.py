"""Who is calling: client keys, and the guards that stand in for them on loopback."""

import hashlib
import re
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import structlog
from aiohttp import web
from aiohttp.typedefs import Middleware
from redis.exceptions import RedisError
from yarl import URL

from shared.config.settings import DEFAULT_TENANT
from shared.config.tenants import ClientKey
from shared.dialects import CHAT, DIALECTS, MESSAGES, VERSION_PREFIX, Dialect
from shared.dialects.errors import Refusal
from shared.redis.faults import refusal_for
from shared.server.client_keys import ended_message
from shared.server.role import Process, is_loopback
from shared.telemetry import metrics
from shared.wire import JSON

KEY_PREFIX = "kedge_"
_KEY = re.compile(KEY_PREFIX + r"[A-Za-z0-9_-]{43}")
KEY_HEADERS = ("x-kedge-key", "x-api-key", "authorization")
KEYLESS_PATHS = ("/healthz", "/readyz", "/api/hello", "/dashboard")  # The dashboard's files hold no data.


@dataclass(frozen=True)
class Caller:
    tenant: str
    admin: bool  # Sees every tenant's usage and metrics, manages keys, and reloads the config.
    key_headers: frozenset[str] = frozenset()  # Those that held the Kedge key, which never leaves.
    key: ClientKey | None = None  # None where Kedge has no client keys.


CALLER = web.RequestKey("caller", Caller)
REQUEST_ID = web.RequestKey("request_id", str)
log = structlog.get_logger()


def new_key() -> str:
    return KEY_PREFIX + secrets.token_urlsafe(32)


def holds_key(text: str) -> bool:
    """Clients put their key in headers and parameters of their own choosing, too."""
    return bool(_KEY.search(text))


def key_hash(key: str) -> str:
    """Keys are 256 random bits, so a slow hash would add nothing."""
    return "sha256:" + hashlib.sha256(key.encode(errors="replace")).hexdigest()


def dialect_of(request: web.Request) -> Dialect:
    path = VERSION_PREFIX + request.path.removeprefix(VERSION_PREFIX).removeprefix(VERSION_PREFIX)
    for dialect in DIALECTS.values():
        if path.startswith(dialect.route):
            return dialect
    if path == "/v1/embeddings":
        return CHAT
    sent_by_anthropic_client = "anthropic-version" in request.headers or "x-api-key" in request.headers
    return MESSAGES if sent_by_anthropic_client else CHAT


def application(process: Process) -> web.Application:
    """An app whose handlers find the caller in `request[CALLER]`, and may raise `Refusal` or `RedisError`."""
    app = web.Application(middlewares=[_guard(process)])
    app.on_response_prepare.append(_name_request)
    return app


def require_admin(request: web.Request, what: str) -> None:
    if not request[CALLER].admin:
        raise Refusal(403, f"{what} needs an admin key.")


async def own_metrics(request: web.Request) -> web.Response:
    require_admin(request, "Reading this process's metrics")
    return web.Response(body=metrics.exposition(), headers={"content-type": metrics.CONTENT_TYPE})


def _guard(process: Process) -> Middleware:
    @web.middleware
    async def guard(
        request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        request[REQUEST_ID] = "kedge-" + secrets.token_hex(12)
        try:
            if not request.path.startswith(KEYLESS_PATHS):
                request[CALLER] = await _identify(request, process)
            return await handler(request)
        except Refusal as raised:
            refusal = raised
        except RedisError as fault:
            refusal = refusal_for(fault)
        except web.HTTPClientError as fault:
            refusal = Refusal(fault.status, f"{fault.reason}: {request.method} {request.path[:200]}")
        log.info("refused", request_id=request[REQUEST_ID], status=refusal.status)
        body = refusal.body(dialect_of(request))
        response = web.Response(status=refusal.status, body=body, headers=refusal.headers | JSON)
        if request.content.exception():  # aiohttp drops the connection after a body that it could not read.
            response.force_close()
        return response

    return guard


async def _identify(request: web.Request, process: Process) -> Caller:
    offered = {name: value.split()[-1] for name in KEY_HEADERS if (value := request.headers.get(name, "").strip())}
    ours = {name for name, secret in offered.items() if secret.startswith(KEY_PREFIX)}
    if not process.config.has_client_keys:
        _check_local(request)
        return Caller(DEFAULT_TENANT, True, frozenset(ours))
    found = _known(offered, process)
    if ours and not found:
        await process.keys.refresh()  # Another edge may have made it since the last poll.
        found = _known(offered, process)
    key = next(iter(found.values()), None)
    if not key and (ours or "x-kedge-key" in offered):
        raise Refusal(401, "This Kedge key is not known here. Ask an admin for a new one.", code="invalid_api_key")
    if not key:
        raise Refusal(401, "Send your Kedge key as the API key, or in x-kedge-key.", code="invalid_api_key")
    if key.has_ended:
        raise Refusal(401, ended_message(key), code="invalid_api_key")
    return Caller(key.tenant, process.config.is_admin(key), frozenset(ours | found.keys()), key)


def _known(offered: dict[str, str], process: Process) -> dict[str, ClientKey]:
    return {name: key for name, secret in offered.items() if (key := process.keys.by_hash(key_hash(secret)))}


def _check_local(request: web.Request) -> None:
    """With no keys, only these checks keep a web page from spending the configured provider keys."""
    try:
        host = URL(f"http://{request.host}").host or ""
    except ValueError:
        host = ""
    if not is_loopback(host):
        raise Refusal(403, "Without client keys, Kedge answers only to a loopback Host. Run `kedge key new`.")
    if request.headers.get("origin", f"http://{request.host}") != f"http://{request.host}":
        raise Refusal(403, "Without client keys, Kedge refuses requests from another Origin.")


async def _name_request(request: web.Request, response: web.StreamResponse) -> None:
    if request_id := request.get(REQUEST_ID):
        response.headers["x-kedge-request-id"] = request_id
