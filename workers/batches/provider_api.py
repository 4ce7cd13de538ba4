"""The providers' own batch APIs. Every fault is a `Failure`."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from typing import NamedTuple
from urllib.parse import quote, urlencode

import aiohttp

from shared import wire
from shared.batches import blobs
from shared.batches.records import DAY
from shared.dialects import ANTHROPIC_BATCHES, Dialect
from shared.dialects.errors import status_of
from shared.wire import Json
from workers.batches.run import Kind, Result
from workers.offload import compute
from workers.pipeline.target import Target
from workers.transports import Outgoing, Transport

LONGEST_RESULT_BYTES = 64 << 20
CLOCK_SKEW_SECONDS = 60
PAGE_BATCHES = 100  # The most that OpenAI lists at once.


class Answer(NamedTuple):
    """A request's result, as text, which is a small part of its size when parsed."""

    name: str
    kind: Kind
    status: int
    body: bytes

    @classmethod
    def of(cls, name: str, result: Result) -> "Answer":
        return cls(name, result.kind, result.status, wire.dumps(result.body))


class ProviderBatchApi(ABC):
    """A shipment's `name` is unique, and its `names` are the custom ids of its requests, in order."""

    _CURSOR: str  # The parameter that asks for the page after a batch.

    def __init__(
        self, transport: Transport, tenant: str, target: Target, dialect: Dialect, headers: dict[str, str]
    ) -> None:
        self._tenant = tenant
        self._transport = transport
        self._target = target
        self._dialect = dialect
        self._headers = headers
        route = target.provider.dialects[dialect.name] if dialect.batch_format is ANTHROPIC_BATCHES else ""
        self._batches = f"{route}/batches"

    @abstractmethod
    async def create(self, name: str, names: Sequence[str], bodies: Sequence[bytes]) -> str: ...

    @abstractmethod
    async def search(self, name: str, count: int, since: float) -> list[str]:
        """The batches that may be a shipment whose id was never heard, likeliest first."""

    def overflowed(self, state: Json) -> bool:
        """Whether the batch was turned away, with none of it run, because the model's queue had no room for it."""
        errors = (state.get("errors") or {}).get("data") or []
        return any(error.get("code") == "token_limit_exceeded" for error in errors)

    @abstractmethod
    def has_ended(self, state: Json) -> bool: ...

    @abstractmethod
    def results(self, state: Json, names: Sequence[str]) -> AsyncIterator[Answer]: ...

    async def state(self, batch: str) -> Json:
        return await self._ask(f"{self._batches}/{quote(batch, safe='')}")

    async def cancel(self, batch: str) -> None:
        await self._ask(f"{self._batches}/{quote(batch, safe='')}/cancel", b"")

    @abstractmethod
    def _created_at(self, state: Json) -> float: ...

    @abstractmethod
    def _result_in(self, line: Json) -> Result | None: ...

    async def _listed(self, since: float) -> AsyncIterator[Json]:
        """The account's batches, newest first, at least as far back as that. Other tenants may have made many."""
        query = {"limit": str(PAGE_BATCHES)}
        while True:
            page = await self._ask(f"{self._batches}?{urlencode(query)}")
            for batch in page["data"]:
                yield batch
            last = page["data"][-1] if page.get("has_more") else None
            if not last or last["id"] == query.get(self._CURSOR) or self._created_at(last) < since - CLOCK_SKEW_SECONDS:
                return
            query[self._CURSOR] = last["id"]

    async def _ask(self, path: str, body: bytes | None = None, kind: str = "application/json") -> Json:
        headers = self._headers | {"content-type": kind}
        async with self._transport.open(self._target, Outgoing(self._dialect, headers, body, path=path)) as response:
            value: Json = wire.loads(await response.whole())
            return value

    async def _answers(self, path: str) -> AsyncIterator[Answer]:
        outgoing = Outgoing(self._dialect, self._headers, None, path=path)
        async with self._transport.open(self._target, outgoing) as response:
            async for line in blobs.lines(response.pieces(), LONGEST_RESULT_BYTES):
                if line.strip() and (answer := await compute(self._tenant, len(line), self._answer_in, line)):
                    yield answer

    def _answer_in(self, text: bytes) -> Answer | None:
        line = wire.loads(text)
        result = self._result_in(line)
        return Answer.of(line["custom_id"], result) if result else None


class Anthropic(ProviderBatchApi):
    _CURSOR = "after_id"

    async def create(self, name: str, names: Sequence[str], bodies: Sequence[bytes]) -> str:
        entries = (b'{"custom_id":"%b","params":%b}' % (n.encode(), b) for n, b in zip(names, bodies, strict=True))
        return str((await self._ask(self._batches, b'{"requests":[%b]}' % b",".join(entries)))["id"])

    async def search(self, name: str, count: int, since: float) -> list[str]:
        """A batch here has no label, so only its results can tell whose it is."""
        alike = [batch async for batch in self._listed(since) if sum(batch["request_counts"].values()) == count]
        delays = {batch["id"]: self._created_at(batch) - since for batch in alike}
        return sorted((id for id in delays if delays[id] > -CLOCK_SKEW_SECONDS), key=lambda id: abs(delays[id]))

    def has_ended(self, state: Json) -> bool:
        return bool(state["processing_status"] == "ended")

    def results(self, state: Json, names: Sequence[str]) -> AsyncIterator[Answer]:
        # Not `results_url`: the credential goes only where the config says.
        return self._answers(f"{self._batches}/{quote(state['id'], safe='')}/results")

    def _result_in(self, line: Json) -> Result | None:
        match line["result"]:
            case {"type": "succeeded", "message": message}:
                return Result("succeeded", 200, message)
            case {"type": "errored", "error": {"error": dict() as cause} as error}:
                return Result("errored", status_of(cause), error)
            case {"type": "canceled" | "expired" as kind}:
                return Result(kind)
        return None

    def _created_at(self, state: Json) -> float:
        return datetime.fromisoformat(state["created_at"]).timestamp()


class OpenAI(ProviderBatchApi):
    _CURSOR = "after"

    async def create(self, name: str, names: Sequence[str], bodies: Sequence[bytes]) -> str:
        endpoint = self._dialect.route
        line = b'{"custom_id":"%b","method":"POST","url":"' + endpoint.encode() + b'","body":%b}\n'
        content = b"".join(line % (n.encode(), body) for n, body in zip(names, bodies, strict=True))
        expiry = {"expires_after[anchor]": "created_at", "expires_after[seconds]": str(2 * DAY)}
        form = aiohttp.FormData({"purpose": "batch"} | expiry, quote_fields=False)
        form.add_field("file", content, filename=f"{name}.jsonl", content_type="application/jsonl")
        payload = form()
        file = await self._ask("/files", await payload.as_bytes(), payload.content_type)
        order = {"input_file_id": file["id"], "endpoint": endpoint, "completion_window": "24h"}
        return str((await self._ask(self._batches, wire.dumps(order | {"metadata": {"kedge": name}})))["id"])

    async def search(self, name: str, count: int, since: float) -> list[str]:
        return [
            batch["id"] async for batch in self._listed(since) if (batch.get("metadata") or {}).get("kedge") == name
        ]

    def has_ended(self, state: Json) -> bool:
        return state["status"] in ("completed", "failed", "expired", "cancelled")

    async def results(self, state: Json, names: Sequence[str]) -> AsyncIterator[Answer]:
        for error in (state.get("errors") or {}).get("data") or []:
            for name in names[error["line"] - 1 :][:1] if error.get("line") else names:
                yield Answer.of(name, Result.error(self._dialect, 400, str(error.get("message"))))
        for file in filter(None, map(state.get, ("output_file_id", "error_file_id"))):
            async for answer in self._answers(f"/files/{quote(file, safe='')}/content"):
                yield answer

    def _result_in(self, line: Json) -> Result | None:
        match line:
            case {"response": {"status_code": int(status), "body": body}}:
                return Result("succeeded" if status < 300 else "errored", status, body)
            case {"error": {"code": "batch_expired" | "batch_cancelled" as code}}:
                return Result("expired" if code == "batch_expired" else "canceled")
            case {"error": {"message": message}}:
                return Result.error(self._dialect, 500, str(message))
        return None

    def _created_at(self, state: Json) -> float:
        return float(state["created_at"])
