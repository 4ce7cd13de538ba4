"""The most tokens that a call could be billed for. It holds their price of a budget."""

import base64
import io
import logging
from collections.abc import Iterator
from typing import Any

from shared.dialects import OUTPUT_LIMIT_FIELDS
from shared.usage.record import Tokens
from workers.offload import compute, on_thread
from workers.pipeline.call import Call
from workers.pipeline.history.blocks import MEDIA_TOKENS
from workers.pipeline.history.request import Part
from workers.pipeline.planning.plan import Plan

TOKENS_PER_ESTIMATED = 2  # The estimate is a token for four bytes; dense text has one for two.
ASSUMED_OUTPUT_TOKENS = 8192  # Where a request sets no limit.
TOKENS_PER_PAGE = 4600  # A PDF's page goes to the model as text, up to 3,000, and again as an image.
MOST_PAGES = 10_000  # More than any provider takes.
ASSUMED_PAGES = 100  # Of a PDF that is named by its address or id, or that cannot be opened.

logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # Its warnings quote the file.


async def worst_case(call: Call, plan: Plan, output_tokens: int | None = None) -> Tokens:
    prompt = plan.unmarked.tokens * TOKENS_PER_ESTIMATED + await _document_tokens(call, plan)
    request = plan.request
    if output_tokens is None:
        limits = map(request.get, OUTPUT_LIMIT_FIELDS)
        choices = request.get("n") if type(request.get("n")) is int else 1
        output_tokens = min(10**9, max(1, choices) * max(0, next(filter(None, limits), ASSUMED_OUTPUT_TOKENS)))
    fresh = Tokens(input=prompt, output=output_tokens)
    written = Tokens(cache_write=prompt, cache_write_long=prompt if plan.long else 0, output=output_tokens)
    return max(fresh, written, key=lambda tokens: plan.target.cost(tokens) or 0)


async def likely_document_tokens(call: Call, plan: Plan) -> int:
    return await _document_tokens(call, plan) // TOKENS_PER_ESTIMATED


async def _document_tokens(call: Call, plan: Plan) -> int:
    """What PDFs add to the estimate, which has each as one image. A provider refuses more than its window."""
    tenant = call.envelope.tenant
    parts = await compute(tenant, call.history.unread_bytes, _with_documents, plan)
    if not parts:
        return 0
    pages = await on_thread(tenant, lambda: [count for part in parts for count in part.derive(_page_counts)])
    tokens = sum(count * TOKENS_PER_PAGE - MEDIA_TOKENS * TOKENS_PER_ESTIMATED for count in pages)
    return min(tokens, plan.target.window or tokens)


def _with_documents(plan: Plan) -> list[Part]:
    large = (block.part for block in plan.source.blocks if block.tokens >= MEDIA_TOKENS)
    return [part for part in large if part.derive(_has_documents)]


def _has_documents(part: Part) -> bool:
    return bool(list(_documents_in(part.value)))


def _documents_in(value: Any) -> Iterator[Any]:
    """The data of each, or None for one that is only named."""
    match value:
        case list():
            for item in value:
                yield from _documents_in(item)
        case {"type": "document", "source": {"type": "text" | "content"}}:
            pass
        case {"type": "document", "source": dict() as source}:
            yield source.get("data")
        case {"type": "file", "file": dict() as file} | ({"type": "input_file"} as file):
            yield file.get("file_data")
        case dict():
            yield from _documents_in(value.get("content") or value.get("output"))


def _page_counts(part: Part) -> tuple[int, ...]:
    return tuple(map(_pages, _documents_in(part.value)))


def _pages(data: Any) -> int:
    from pypdf import PdfReader  # Most workers never need it.

    if not isinstance(data, str):
        return ASSUMED_PAGES
    try:
        content = base64.b64decode(data.rpartition(",")[2])  # OpenAI's is a data URL.
        if b"%PDF" not in content[:1024]:
            return 1 + len(content) // (2 * TOKENS_PER_PAGE)  # Another kind of file counts as dense text.
        catalog: Any = PdfReader(io.BytesIO(content)).root_object
        return min(MOST_PAGES, max(1, int(catalog["/Pages"]["/Count"])))  # Walking a tiny file's tree can take seconds.
    except Exception:  # pypdf raises many kinds for a damaged file, which a provider may still read.
        return ASSUMED_PAGES
