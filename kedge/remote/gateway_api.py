"""One request from the command line to a running gateway."""

import asyncio
import json
from typing import Any

import aiohttp
import click

TIMEOUT_SECONDS = 20


def ask(url: str, key: str | None, method: str, path: str, body: object = None) -> Any:
    """The JSON of its answer. Raises `ClickException`, with what to do next."""
    try:
        status, text = asyncio.run(_send(method, url + path, (key or "").strip(), body))
    except ValueError:
        raise click.ClickException("Check --url, as in http://127.0.0.1:8484, and --key, which is one line.") from None
    except (aiohttp.ClientError, TimeoutError):
        raise click.ClickException(f"No answer from {url}. Start `kedge up`, or set --url.") from None
    if status == 401:
        raise click.ClickException("The gateway needs a valid Kedge key: pass --key, or set KEDGE_KEY.")
    try:
        answer = json.loads(text)
        if status >= 300:
            raise click.ClickException(answer["error"]["message"])
    except (ValueError, LookupError, TypeError):
        raise click.ClickException(f"{url} answered {status}, and not as Kedge does. Is it Kedge's address?") from None
    return answer


async def _send(method: str, address: str, key: str, body: object) -> tuple[int, bytes]:
    headers = {"x-kedge-key": key} if key else {}
    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(TIMEOUT_SECONDS)) as http,
        http.request(method, address, json=body, headers=headers, allow_redirects=False) as response,
    ):
        return response.status, await response.read()
