"""Anthropic's Message Batches API."""

from datetime import UTC, datetime

from aiohttp import web

from edge import rate
from edge.batches import entries
from edge.batches.service import BatchService, check_size, page
from shared.batches import blobs
from shared.batches.records import Batch
from shared.dialects import ANTHROPIC_BATCHES, MESSAGES
from shared.dialects.errors import Refusal, not_json
from shared.server.access import CALLER
from shared.wire import Json

PATH = "/v1/messages/batches"
MOST_BYTES = 256 << 20
READERS = {"application/json": entries.of_document, "application/jsonl": entries.of_lines}


class MessageBatches:
    def __init__(self, service: BatchService) -> None:
        self._service = service

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post(PATH, self._create),
            web.get(PATH, self._list),
            web.get(PATH + "/{id}", self._get),
            web.delete(PATH + "/{id}", self._delete),
            web.post(PATH + "/{id}/cancel", self._cancel),
            web.get(PATH + "/{id}/results", self._results),
        ]

    async def _create(self, request: web.Request) -> web.Response:
        if request.content_type not in READERS:
            raise not_json()
        check_size(request.content_length, MOST_BYTES)
        await rate.take(self._service.process, request[CALLER].tenant)
        source = READERS[request.content_type](self._service.pieces(request.content.readany, MOST_BYTES))
        return web.json_response(self._shown(request, await self._service.accept(request, MESSAGES, source)))

    async def _list(self, request: web.Request) -> web.Response:
        before = request.query.get("before_id", "")
        cursor = before or request.query.get("after_id", "")
        found = Batch.each(
            self._service.store, request[CALLER].tenant, ANTHROPIC_BATCHES.id_prefix, cursor, rising=bool(before)
        )
        shown = (self._shown(request, batch) async for batch in found)
        return web.json_response(await page(request, shown, 20, 1000, flip=bool(before)))

    async def _get(self, request: web.Request) -> web.Response:
        return web.json_response(
            self._shown(request, await self._service.named(request, Batch, ANTHROPIC_BATCHES.id_prefix))
        )

    async def _cancel(self, request: web.Request) -> web.Response:
        return web.json_response(self._shown(request, await self._service.cancel(request, ANTHROPIC_BATCHES.id_prefix)))

    async def _delete(self, request: web.Request) -> web.Response:
        batch = await self._ended(request)
        await batch.delete(self._service.store)
        return web.json_response({"id": batch.id, "message_batch_id": batch.id, "type": "message_batch_deleted"})

    async def _results(self, request: web.Request) -> web.StreamResponse:
        batch = await self._ended(request)
        parts = [blobs.read(self._service.store, batch.key(part), at_once=100) for part in ("output", "errors")]
        return await self._service.download(request, batch.output_bytes + batch.errors_bytes, *parts)

    async def _ended(self, request: web.Request) -> Batch:
        batch = await self._service.named(request, Batch, ANTHROPIC_BATCHES.id_prefix)
        if not batch.ended_at:
            raise Refusal(400, f"{batch.id} has not ended. Wait for it, or cancel it.")
        return batch

    def _shown(self, request: web.Request, batch: Batch) -> Json:
        kinds = ("succeeded", "errored", "canceled", "expired")
        counts = {kind: getattr(batch, kind) if batch.ended_at else 0 for kind in kinds}
        scheme = "https" if request.headers.get("x-forwarded-proto", "").startswith("https") else request.scheme
        return {
            "id": batch.id,
            "type": "message_batch",
            "processing_status": _status(batch),
            "request_counts": {"processing": batch.total - sum(counts.values())} | counts,
            "created_at": _time(batch.created_at),
            "expires_at": _time(batch.expires_at),
            "ended_at": _time(batch.ended_at),
            "cancel_initiated_at": _time(batch.cancelled_at),
            "archived_at": None,
            "results_url": f"{scheme}://{request.host}{PATH}/{batch.id}/results" if batch.ended_at else None,
            "kedge": self._service.progress(batch),
        }


def _status(batch: Batch) -> str:
    if batch.ended_at:
        return "ended"
    return "canceling" if batch.cancelled_at else "in_progress"


def _time(at: float) -> str | None:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%dT%H:%M:%S.%fZ}" if at else None
