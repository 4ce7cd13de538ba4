"""OpenAI's Batches API, and as much of its Files API as batches need."""

import json
import time
from collections.abc import AsyncIterator
from functools import partial
from typing import Annotated, Literal, TypeVar

import msgspec
from aiohttp import BodyPartReader, web

from edge import rate
from edge.batches import entries
from edge.batches.drafts import Draft
from edge.batches.service import BatchService, check_size, page
from shared.batches import blobs
from shared.batches.records import DAY, FILE, Batch, File, new_id
from shared.dialects import CHAT, OPENAI_BATCHES, RESPONSES
from shared.dialects.errors import Refusal, not_json
from shared.server.access import CALLER
from shared.wire import Json

Form = TypeVar("Form")
Seconds = Annotated[int, msgspec.Meta(ge=3600, le=30 * DAY)]
Metadata = dict[Annotated[str, msgspec.Meta(max_length=64)], Annotated[str, msgspec.Meta(max_length=512)]]

MOST_BYTES = 200 << 20
FORM_BYTES = 1 << 20
MOST_FIELDS = 10


class Upload(msgspec.Struct):
    purpose: Literal["batch"]
    seconds: Seconds = msgspec.field(name="expires_after[seconds]", default=30 * DAY)


class Expiry(msgspec.Struct):
    seconds: Seconds


class Order(msgspec.Struct):
    input_file_id: str
    endpoint: Literal["/v1/chat/completions", "/v1/responses"]
    completion_window: Literal["24h"]
    metadata: Annotated[Metadata, msgspec.Meta(max_length=16)] | None = None
    output_expires_after: Expiry | None = None


class Files:
    def __init__(self, service: BatchService) -> None:
        self._service = service

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/v1/files", self._create),
            web.get("/v1/files", self._list),
            web.get("/v1/files/{id}", self._get),
            web.delete("/v1/files/{id}", self._delete),
            web.get("/v1/files/{id}/content", self._content),
        ]

    async def _create(self, request: web.Request) -> web.Response:
        if request.content_type != "multipart/form-data":
            raise Refusal(415, "Send multipart/form-data, with the fields purpose and file.")
        check_size(request.content_length, MOST_BYTES + FORM_BYTES // 2)
        service = self._service
        tenant = request[CALLER].tenant
        now = time.time()
        fields = {}
        await rate.take(service.process, tenant)
        file = File(id=new_id(FILE), tenant=tenant, created_at=now, kept_until=0, filename="", purpose="batch", size=0)
        with service.drafts.open(file, "content") as draft:
            form = await service.patiently(request.multipart())
            for _ in range(MOST_FIELDS):
                if not isinstance(part := await service.patiently(form.next()), BodyPartReader):
                    break
                if part.name == "file" and not file.filename:
                    await self._store(part, file, draft)
                else:
                    value = b"".join([piece async for piece in service.pieces(part.read_chunk, FORM_BYTES)])
                    fields[part.name or ""] = value.decode(errors="replace")
            if not file.size:
                raise Refusal(400, "file: a file that is not empty is required.")
            file.kept_until = int(now) + _checked(json.dumps(fields).encode(), Upload).seconds
        await service.drafts.save(draft, file.saving(FILE))
        return web.json_response(_file(file))

    async def _store(self, part: BodyPartReader, file: File, draft: Draft) -> None:
        file.filename = (part.filename or "batch.jsonl")[:255].encode(errors="replace").decode()
        async for piece in self._service.pieces(partial(part.read_chunk, blobs.CHUNK_BYTES), MOST_BYTES):
            await self._service.drafts.append(draft, piece)
            file.size += len(piece)

    async def _list(self, request: web.Request) -> web.Response:
        after = request.query.get("after", "")
        rising = request.query.get("order") == "asc"
        found = File.each(self._service.store, request[CALLER].tenant, FILE, after, rising=rising)
        shown = (_file(file) async for file in found if request.query.get("purpose") in (None, file.purpose))
        return web.json_response({"object": "list"} | await page(request, shown, 10_000, 10_000))

    async def _get(self, request: web.Request) -> web.Response:
        return web.json_response(_file(await self._service.named(request, File, FILE)))

    async def _delete(self, request: web.Request) -> web.Response:
        file = await self._service.named(request, File, FILE)
        await file.delete(self._service.store)
        return web.json_response({"id": file.id, "object": "file", "deleted": True})

    async def _content(self, request: web.Request) -> web.StreamResponse:
        file = await self._service.named(request, File, FILE)
        at_once = 1 if file.purpose == "batch" else 100  # In an output file, a chunk is one line.
        return await self._service.download(
            request, file.size, blobs.read(self._service.store, file.key("content"), at_once)
        )


class Batches:
    def __init__(self, service: BatchService) -> None:
        self._service = service

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/v1/batches", self._create),
            web.get("/v1/batches", self._list),
            web.get("/v1/batches/{id}", self._get),
            web.post("/v1/batches/{id}/cancel", self._cancel),
        ]

    async def _create(self, request: web.Request) -> web.Response:
        if request.content_type != "application/json":
            raise not_json()
        service = self._service
        tenant = request[CALLER].tenant
        await rate.take(service.process, tenant)
        order = _checked(
            b"".join([piece async for piece in service.pieces(request.content.readany, FORM_BYTES)]), Order
        )
        file = await File.get(service.store, tenant, FILE, order.input_file_id)
        dialect = CHAT if order.endpoint == CHAT.route else RESPONSES
        batch = await service.accept(
            request,
            dialect,
            entries.of_lines(self._whole(file)),
            input_file=file.id,
            metadata=json.dumps(order.metadata),
            output_seconds=order.output_expires_after.seconds if order.output_expires_after else 0,
        )
        return web.json_response(self._shown(batch))

    async def _list(self, request: web.Request) -> web.Response:
        after = request.query.get("after", "")
        found = Batch.each(self._service.store, request[CALLER].tenant, OPENAI_BATCHES.id_prefix, after, rising=False)
        shown = (self._shown(batch) async for batch in found)
        return web.json_response({"object": "list"} | await page(request, shown, 20, 100))

    async def _get(self, request: web.Request) -> web.Response:
        return web.json_response(self._shown(await self._service.named(request, Batch, OPENAI_BATCHES.id_prefix)))

    async def _cancel(self, request: web.Request) -> web.Response:
        return web.json_response(self._shown(await self._service.cancel(request, OPENAI_BATCHES.id_prefix)))

    async def _whole(self, file: File) -> AsyncIterator[bytes]:
        """A file that goes while it is read must not make a shorter batch."""
        size = 0
        async for piece in blobs.read(self._service.store, file.key("content")):
            size += len(piece)
            yield piece
        if size < file.size:
            raise Refusal(404, f"{file.id} has expired, or been deleted or lost. Upload it again.")

    def _shown(self, batch: Batch) -> Json:
        status = _status(batch)
        times = {"created_at": batch.created_at, "in_progress_at": batch.created_at, "expires_at": batch.expires_at}
        times |= dict.fromkeys(["finalizing_at", "completed_at", "failed_at", "expired_at", "cancelled_at"], 0)
        times |= {"cancelling_at": batch.cancelled_at}
        if batch.ended_at:
            times[f"{status}_at"] = batch.ended_at
        failed = batch.done - batch.succeeded
        return {
            "id": batch.id,
            "object": "batch",
            "endpoint": batch.dialect.route,
            "completion_window": "24h",
            "status": status,
            "input_file_id": batch.input_file,
            "output_file_id": batch.output_file or None,
            "error_file_id": batch.error_file or None,
            "errors": None,
            "request_counts": {"total": batch.total, "completed": batch.succeeded, "failed": failed},
            "metadata": json.loads(batch.metadata),
            **{name: int(at) or None for name, at in times.items()},
            "kedge": self._service.progress(batch),
        }


def _status(batch: Batch) -> str:
    if batch.cancelled_at:
        return "cancelled" if batch.ended_at else "cancelling"
    if not batch.ended_at:
        return "in_progress"
    return "expired" if batch.expired else "completed"


def _file(file: File) -> Json:
    facts = {"id": file.id, "object": "file", "bytes": file.size, "filename": file.filename, "purpose": file.purpose}
    return facts | {"status": "processed", "created_at": int(file.created_at), "expires_at": file.kept_until}


def _checked(body: bytes, form: type[Form]) -> Form:
    try:
        return msgspec.json.decode(body, type=form, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as fault:
        takes = 'purpose "batch", endpoint /v1/chat/completions or /v1/responses, and completion_window "24h"'
        raise Refusal(400, f"{str(fault)[:200]}. Kedge takes {takes}.") from None
