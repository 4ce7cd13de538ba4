"""The simulated provider on a loopback port: it serves scripted replies and records what it was sent."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Self

from aiohttp import web

from kedge.simulator import replies
from kedge.simulator.model import Admission, Bill, Model
from kedge.simulator.replies import Reply
from kedge.simulator.rules import Rejected
from shared import sse, wire
from shared.wire import Json

PATHS = {"messages": "/v1/messages", "chat": "/v1/chat/completions", "responses": "/v1/responses"}
MAX_BODY_BYTES = 512 * 2**20
ENDLESS_INTERVAL_SECONDS = 0.01
BINDING_BETA = "thinking-binding-controls-2026-08-01"


@dataclass
class ReceivedRequest:
    dialect: str
    body: Json = field(repr=False)
    raw: bytes = field(repr=False)
    headers: dict[str, str]  # Names in lower case.
    bill: Bill = field(default_factory=Bill)  # Zero if it failed before its reply began.
    output_tokens: int = 0
    ping: bool = False
    hung_up: bool = False
    status: int = 200

    @property
    def account(self) -> str:
        return self.headers.get("x-api-key") or self.headers.get("authorization", "").removeprefix("Bearer ")


class Turn(NamedTuple):
    reply: Reply
    whole: Json
    events: list[Json] | None = None  # None unless streamed.
    admission: Admission | None = None  # None if it fails before it begins.


class Simulator:
    def __init__(self, model: Model | None = None, port: int = 0) -> None:
        self.model = model or Model()
        self.port = port
        self.script: deque[Reply] = deque()
        self.respond: Callable[[ReceivedRequest], Reply] = lambda call: Reply("Done.")
        self.clock: Callable[[], float] = time.monotonic
        self.record = True  # If not, calls are listed without their bodies.
        self.calls: list[ReceivedRequest] = []
        self.counts: list[ReceivedRequest] = []  # Requests to count tokens.
        self.rejections: list[str] = []  # Why each refused request was refused. These are not among the calls.
        self.app = web.Application(client_max_size=MAX_BODY_BYTES)
        self.app.add_routes([web.post(path, partial(self._serve, dialect)) for dialect, path in PATHS.items()])
        self.app.add_routes([web.post("/v1/messages/count_tokens", self._count), web.get("/v1/models", _models)])

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    async def __aenter__(self) -> Self:
        self._runner = web.AppRunner(self.app, handler_cancellation=True, shutdown_timeout=0.01, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=4096).start()
        self.port = self._runner.addresses[0][1]
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    def answer(self, dialect: str, body: Json, headers: Mapping[str, str] | None = None) -> tuple[int, Json]:
        """The status and body for one request, at once and without HTTP. It is scripted and recorded as any other."""
        turn = self._turn(_call(dialect, wire.dumps(body), headers or {}))
        if turn.admission:
            self.model.commit(turn.admission)
        return turn.reply.status, turn.whole

    def _admit(self, call: ReceivedRequest) -> Admission:
        try:
            call.body = wire.loads(call.raw)
        except (ValueError, RecursionError) as error:
            raise Rejected(f"The request body is not valid JSON: {error}") from error
        admission = self.model.admit(call.dialect, call.body, self.clock(), call.account)
        asks_binding = self.model.binds_thinking and "block_binding" in (call.body.get("thinking") or {})
        if asks_binding and BINDING_BETA not in call.headers.get("anthropic-beta", ""):
            raise Rejected("thinking.block_binding: Extra inputs are not permitted")
        call.bill = admission.bill
        return admission

    def _refuse(self, call: ReceivedRequest, rejection: Rejected) -> Turn:
        self.rejections.append(rejection.message)
        reply = Reply(status=400, message=rejection.message)
        return Turn(reply, replies.error(call.dialect, reply))

    def _keep(self, call: ReceivedRequest, among: list[ReceivedRequest]) -> None:
        among.append(call)
        if not self.record:
            call.body = {}
            call.raw = b""

    def _turn(self, call: ReceivedRequest) -> Turn:
        try:
            admission = self._admit(call)
            limit = _output_limit(call)
        except Rejected as rejection:
            return self._refuse(call, rejection)
        call.ping = limit is not None and limit <= 1
        if call.ping:
            reply = Reply(text="." if limit else "")
        else:
            reply = self.script.popleft() if self.script else self.respond(call)
        turn = _write(call, reply, admission)
        call.status = turn.reply.status
        call.bill, call.output_tokens = (admission.bill, reply.tokens) if turn.admission else (Bill(), 0)
        self._keep(call, self.calls)
        return turn

    async def _serve(self, dialect: str, request: web.Request) -> web.StreamResponse:
        call = _call(dialect, await request.read(), request.headers)
        turn = self._turn(call)
        reply = turn.reply
        try:
            await asyncio.sleep(reply.delay)
            if turn.admission:
                self.model.commit(turn.admission)
            response = web.StreamResponse(status=reply.status, headers={**_headers(dialect), **reply.headers})
            if turn.events is None:
                await _send_whole(request, response, turn)
            else:
                await _send_events(request, response, dialect, reply, turn.events)
        except (asyncio.CancelledError, ConnectionError):
            call.hung_up = True
            raise asyncio.CancelledError from None  # aiohttp would log a ConnectionError as the server's fault.
        if reply.cut_after is not None and request.transport:
            request.transport.close()
        return response

    async def _count(self, request: web.Request) -> web.Response:
        call = _call("messages", await request.read(), request.headers)
        try:
            status = 200
            whole = {"input_tokens": self._admit(call).bill.total}
            self._keep(call, self.counts)
        except Rejected as rejection:
            status = 400
            whole = self._refuse(call, rejection).whole
        return web.json_response(whole, status=status, headers=_headers("messages"))


def _call(dialect: str, raw: bytes, headers: Mapping[str, str]) -> ReceivedRequest:
    return ReceivedRequest(dialect, {}, raw, {name.lower(): value for name, value in headers.items()})


def _output_limit(call: ReceivedRequest) -> int | None:
    if call.dialect == "responses" and (call.body.get("prompt_cache_options") or {}).get("prewarm"):
        return 0
    limits = map(call.body.get, ("max_tokens", "max_completion_tokens", "max_output_tokens"))
    limit = next((limit for limit in limits if limit is not None), None)
    if (isinstance(limit, int) and limit >= 0) or (limit is None and call.dialect != "messages"):
        return limit
    raise Rejected("max_tokens: a whole number, zero or more, is required")


def _write(call: ReceivedRequest, reply: Reply, admission: Admission) -> Turn:
    streamed = call.body.get("stream")
    if reply.status == 200 and reply.error_after is not None and not streamed:
        reply = replace(reply, status=529)
    if reply.status != 200:
        return Turn(reply, replies.error(call.dialect, reply))
    whole = replies.WHOLE[call.dialect](call.body, reply, admission, call.ping)
    events = list(replies.EVENTS[call.dialect](call.body, whole)) if streamed else None
    return Turn(reply, whole, events, None if 0 in (reply.error_after, reply.cut_after) else admission)


def _headers(dialect: str) -> dict[str, str]:
    if dialect == "messages":
        return {"request-id": replies.new_id("req"), "anthropic-ratelimit-requests-remaining": "9999"}
    return {"x-request-id": replies.new_id("req"), "x-ratelimit-remaining-requests": "9999"}


async def _send_whole(request: web.Request, response: web.StreamResponse, turn: Turn) -> None:
    await asyncio.sleep(turn.reply.pause)
    if turn.reply.endless:
        await asyncio.Event().wait()
    data = wire.dumps(turn.whole)
    response.content_type = response.headers.get("content-type", "application/json")
    response.content_length = len(data)
    await response.prepare(request)
    await response.write(data if turn.reply.cut_after is None else data[: len(data) // 2])


async def _send_events(
    request: web.Request, response: web.StreamResponse, dialect: str, reply: Reply, payloads: list[Json]
) -> None:
    frame = sse.unnamed if dialect == "chat" else sse.named
    events = [*map(frame, payloads), *([sse.DONE] if dialect == "chat" else [])]
    first_delta = next((i for i, event in enumerate(events) if event.name.endswith(("block_delta", ".delta"))), 1)
    if reply.error_after is not None:
        failure = replies.error_event(dialect, replace(reply, status=529), reply.error_after)
        events[min(reply.error_after, len(events) - 1) :] = [frame(failure)]
    response.content_type = "text/event-stream"
    await response.prepare(request)
    for i, event in enumerate(events[: reply.cut_after]):
        await response.write(event.encode())
        if i == first_delta:
            await asyncio.sleep(reply.pause)
            while reply.endless:
                await asyncio.sleep(ENDLESS_INTERVAL_SECONDS)
                await response.write(event.encode())


async def _models(request: web.Request) -> web.Response:
    """One list that both vendors' clients can read. Any other model name is served too."""
    anthropic = {"type": "model", "display_name": "Simulated", "created_at": "1970-01-01T00:00:00Z"}
    model = {"id": "simulated", "object": "model", "created": 0, "owned_by": "kedge", **anthropic}
    page = {"object": "list", "data": [model], "has_more": False, "first_id": "simulated", "last_id": "simulated"}
    return web.json_response(page)
