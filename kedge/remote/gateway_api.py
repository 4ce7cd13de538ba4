"""One request from the command line to a running gateway."""

import asyncio
import json
from collections.abc import Sequence
from typing import Any

import aiohttp
import click

from shared.usage.export import printable

TIMEOUT_SECONDS = 20


def ask(
    url: str,
    key: str | None,
    method: str,
    path: str,
    body: object = None,
    *,
    query: Sequence[tuple[str, str]] = (),
    seconds: float = TIMEOUT_SECONDS,
) -> Any:
    """The JSON of its answer, or the bytes of a CSV. Raises `ClickException`, with what to do next."""
    headers = {"x-kedge-key": printable(key.strip())} if key else {}
    try:
        response, text = asyncio.run(_send(method, url + path, seconds, headers=headers, params=query, json=body))
    except (ValueError, aiohttp.NonHttpUrlClientError):
        raise click.ClickException("--url: give an address such as http://127.0.0.1:8484.") from None
    except (aiohttp.ClientError, TimeoutError) as fault:
        reason = printable(str(fault)) or f"nothing came in {seconds} s"
        raise click.ClickException(f"No answer from {url} ({reason}). Start `kedge up`, or set --url.") from None
    if response.status == 401 and not headers.get("x-kedge-key"):
        raise click.ClickException("The gateway needs a Kedge key: pass --key, or set KEDGE_KEY.")
    if response.status == 200 and response.content_type == "text/csv":
        return text
    try:
        answer = json.loads(text)
        if response.status >= 300:
            raise click.ClickException(printable(answer["error"]["message"]))
    except (ValueError, LookupError, TypeError):
        raise not_kedge(url, response.status) from None
    return answer


def not_kedge(url: str, status: int) -> click.ClickException:
    return click.ClickException(f"{url} answered {status}, and not as Kedge does. Is it Kedge's address?")


async def _send(method: str, address: str, seconds: float, **request: Any) -> tuple[aiohttp.ClientResponse, bytes]:
    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(seconds)) as http,
        http.request(method, address, allow_redirects=False, **request) as response,
    ):
        return response, await response.read()
