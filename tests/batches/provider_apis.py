"""Both vendors' batch APIs, added to a simulator before it starts. A batch runs when it is next looked at."""

import asyncio
import contextlib
from collections import deque
from dataclasses import dataclass, field
from datetime import UTC, datetime

from aiohttp import web

from kedge.simulator import replies
from kedge.simulator.replies import Reply
from kedge.simulator.server import PATHS, Simulator
from shared import wire
from shared.wire import Json


@dataclass
class Batch:
    id: str
    dialect: str
    requests: dict[str, Json] = field(repr=False)  # By custom id.
    headers: dict[str, str]
    metadata: Json | None = None
    created: datetime = field(default_factory=lambda: datetime.now(UTC))
    cancelled: bool = False
    overflowed: bool = False
    answers: dict[str, tuple[int, Json]] | None = field(default=None, repr=False)  # None until it ends.


class BatchAPIs:
    def __init__(self, simulator: Simulator) -> None:
        self.batches: dict[str, Batch] = {}
        self.pages = 0  # Of the list of batches, that have been asked for.
        self.paused = False  # No batch runs.
        self.refusals: deque[Reply] = deque()  # Errors for the next batches that are created.
        self.queue_room = 50_000  # An OpenAI batch of more requests overflows the queue.
        self.mute = False  # A batch is created, but its sender is never told.
        self.asked = asyncio.Event()  # For a batch's state.
        self.answering = asyncio.Event()  # Such a question waits for this.
        self.answering.set()
        self.results_before_cut: int | None = None  # The next download breaks off after this many.
        self._simulator, self._files = simulator, dict[str, bytes]()
        for path in ("/v1/messages/batches", "/v1/batches"):
            routes = [web.post(path, self._create), web.get(path, self._list), web.get(path + "/{id}", self._get)]
            simulator.app.add_routes([*routes, web.post(path + "/{id}/cancel", self._cancel)])
        simulator.app.router.add_get("/v1/messages/batches/{id}/results", self._results)
        simulator.app.router.add_get("/v1/files/{id}/content", self._results)
        simulator.app.router.add_post("/v1/files", self._upload)

    async def _upload(self, request: web.Request) -> web.Response:
        form, name = await request.post(), replies.new_id("file")
        if form["purpose"] != "batch" or not isinstance(upload := form["file"], web.FileField):
            return _error("chat", Reply(status=400, message="A file with the purpose batch is required."))
        self._files[name] = upload.file.read()
        return web.json_response({"id": name, "object": "file"})

    async def _create(self, request: web.Request) -> web.Response:
        order = wire.loads(await request.read())
        if "requests" in order:
            dialect, requests = "messages", {entry["custom_id"]: entry["params"] for entry in order["requests"]}
        else:
            dialect = next(dialect for dialect, path in PATHS.items() if path == order["endpoint"])
            lines = map(wire.loads, self._files[order["input_file_id"]].splitlines())
            requests = {line["custom_id"]: line["body"] for line in lines}
        if dialect == "messages" and (bad := _invalid(requests)):
            return _error(dialect, Reply(status=400, message=f"requests.{bad[0]}.params.speed: not permitted"))
        if self.refusals:
            return _error(dialect, self.refusals.popleft())
        headers = {name.lower(): value for name, value in request.headers.items()}
        batch = Batch(replies.new_id("batch"), dialect, requests, headers, order.get("metadata"))
        batch.overflowed = len(requests) > self.queue_room
        self.batches[batch.id] = batch
        if self.mute:
            await asyncio.Event().wait()
        return web.json_response(_shown(batch))

    async def _list(self, request: web.Request) -> web.Response:
        own = [
            batch for batch in self.batches.values() if (batch.dialect == "messages") == ("messages" in request.path)
        ]
        ids = [batch.id for batch in reversed(own)]
        after = request.query.get("after_id" if "messages" in request.path else "after")
        rest = ids[ids.index(after) + 1 :] if after else ids
        limit = int(request.query.get("limit", 20))
        self.pages += 1
        page = [_shown(self.batches[name]) for name in rest[:limit]]
        return web.json_response({"data": page, "has_more": len(rest) > limit})

    async def _get(self, request: web.Request) -> web.Response:
        self.asked.set()
        await self.answering.wait()
        if not (batch := self.batches.get(request.match_info["id"])):
            raise web.HTTPNotFound
        if batch.answers is None and (batch.cancelled or batch.overflowed or _invalid(batch.requests)):
            batch.answers = {}
        elif batch.answers is None and not self.paused:
            answer = self._simulator.answer
            batch.answers = {name: answer(batch.dialect, body, batch.headers) for name, body in batch.requests.items()}
        return web.json_response(_shown(batch))

    async def _cancel(self, request: web.Request) -> web.Response:
        batch = self.batches[request.match_info["id"]]
        batch.cancelled = True
        return web.json_response(_shown(batch))

    async def _results(self, request: web.Request) -> web.StreamResponse:
        batch, response = self.batches[request.match_info["id"]], web.StreamResponse()
        cut, self.results_before_cut = self.results_before_cut, None
        with contextlib.suppress(ConnectionError):
            await response.prepare(request)
            for name in list(reversed(batch.requests))[:cut]:
                await response.write(wire.dumps({"custom_id": name} | _result(batch, name)) + b"\n")
        if cut is not None and request.transport:
            await asyncio.sleep(0.2)
            request.transport.close()
        return response


def _error(dialect: str, reply: Reply) -> web.Response:
    return web.json_response(replies.error(dialect, reply), status=reply.status)


def _invalid(requests: dict[str, Json]) -> list[int]:
    """The requests for which a whole batch is turned down."""
    return [number for number, body in enumerate(requests.values()) if "speed" in body]


def _shown(batch: Batch) -> Json:
    ended = batch.answers is not None
    if batch.dialect == "messages":
        counts = {"succeeded" if ended else "processing": len(batch.requests)}
        facts = {"id": batch.id, "created_at": batch.created.isoformat(), "request_counts": counts}
        return facts | {"processing_status": "ended" if ended else "in_progress"}
    facts = {"id": batch.id, "created_at": int(batch.created.timestamp()), "metadata": batch.metadata}
    if batch.overflowed:
        full = {"code": "token_limit_exceeded", "line": None, "message": "Enqueued token limit reached."}
        return facts | {"status": "failed", "errors": {"data": [full]}}
    if errors := [{"line": number + 1, "message": "speed: not permitted"} for number in _invalid(batch.requests)]:
        return facts | {"status": "failed", "errors": {"data": errors}}
    status = "in_progress" if not ended else "cancelled" if batch.cancelled else "completed"
    return facts | {"status": status, "output_file_id": batch.id if ended else None}


def _result(batch: Batch, name: str) -> Json:
    status, body = (batch.answers or {}).get(name, (0, {}))
    if batch.dialect == "messages":
        ran = {"type": "succeeded", "message": body} if status == 200 else {"type": "errored", "error": body}
        return {"result": ran if status else {"type": "canceled"}}
    if not status:
        return {"response": None, "error": {"code": "batch_cancelled", "message": "Cancelled."}}
    return {"response": {"status_code": status, "body": body}, "error": None}
