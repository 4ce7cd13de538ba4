"""`kedge batch`: send a JSONL file to a running gateway, wait for it, and save the results."""

import asyncio
import codecs
import contextlib
import hashlib
import json
import os
from collections import deque
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import aiohttp
import click
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from kedge import options
from shared.dialects import CHAT, RESPONSES
from shared.dialects.errors import error_message
from shared.usage.export import printable
from shared.wire import Json

MESSAGE_BATCHES = "/v1/messages/batches"
OPENAI_BATCHES = "/v1/batches"
SILENCE_SECONDS = 300
LONGEST_POLL_SECONDS = 2


class Away(click.ClickException):
    """The gateway may answer later."""


class Client:
    def __init__(self, http: aiohttp.ClientSession, url: str, headers: dict[str, str]) -> None:
        self._http = http
        self._headers = headers
        self.url = url

    @contextlib.asynccontextmanager
    async def open(self, path: str, body: Any = None) -> AsyncIterator[aiohttp.ClientResponse]:
        method = "GET" if body is None else "POST"
        try:
            sending = self._http.request(
                method, self.url + path, data=body, headers=self._headers, allow_redirects=False
            )
            async with sending as response:
                if response.status != 200:
                    message = printable(error_message(await response.read()))
                    raise (Away if response.status >= 500 else click.ClickException)(message)
                yield response
        except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError):
            raise click.ClickException("--url: give an address such as http://127.0.0.1:8484.") from None
        except (aiohttp.ClientError, TimeoutError) as fault:
            raise Away(f"No answer from {self.url} ({type(fault).__name__}). Start `kedge up`, or set --url.") from None

    async def ask(self, path: str, body: Any = None) -> Json:
        async with self.open(path, body) as response:
            answer: Json = await response.json()
            return answer


@click.group()
def batch() -> None:
    """Run many requests as one batch."""


@batch.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="[default: FILE, as .results.jsonl]"
)
@click.option("--resume", metavar="ID", help="Wait for this batch, and send nothing.")
@options.url
@options.key
def run(file: Path, output: Path | None, resume: str | None, url: str, key: str | None) -> None:
    """Send FILE, show progress and cost, and write the results.

    Each line is Anthropic's {"custom_id", "params"} or OpenAI's {"custom_id", "method", "url", "body"}.
    ANTHROPIC_API_KEY or OPENAI_API_KEY goes with it, if set. If this command is interrupted the batch goes on, and the
    same command picks it up again. It exits with 3 if any request did not succeed.
    """
    output = output or file.with_suffix(".results.jsonl")
    try:
        if output.exists() and output.samefile(file):
            raise click.UsageError("--output would overwrite FILE.")
        facts = asyncio.run(_run(file, output, resume, url, key))
    except OSError as fault:
        raise click.ClickException(f"{fault.filename}: {fault.strerror}.") from None
    click.echo(f"{facts['succeeded']:,} of {facts['total']:,} succeeded. Results: {output}")
    click.echo(f"Cost: {_cost(facts)} ({facts['half_price']:,} at half price, {facts['full_price']:,} at full price)")
    if facts["succeeded"] < facts["total"]:
        click.echo(f"One that did not: {_last_line(output)}")
        raise click.exceptions.Exit(3)


async def _run(file: Path, output: Path, name: str | None, url: str, key: str | None) -> Json:
    endpoint = _endpoint(file)
    note = output.with_name(output.name + ".pending")
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(sock_connect=10, sock_read=SILENCE_SECONDS)) as http:
        client = Client(http, url, _credentials(key, is_openai=bool(endpoint)))
        with file.open("rb") as content:
            digest = hashlib.file_digest(content, "sha256").hexdigest()
        if name := name or _pending(note, digest):
            click.echo(f"Picking up {name}. To send the file anew, delete {note}.", err=True)
        else:
            note.touch()  # A folder that cannot be written to should fail before any money is spent.
            try:
                name = str((await _submit(client, file, endpoint))["id"])
            finally:
                note.unlink()
            note.write_text(f"1 {digest} {name}\n")
            click.echo(f"Sent as {name}.", err=True)
        state = await _wait(client, f"{MESSAGE_BATCHES if name.startswith('msg') else OPENAI_BATCHES}/{name}")
        await _save(client, state, output)
    note.unlink(missing_ok=True)
    return dict(state["kedge"])


def _credentials(key: str | None, *, is_openai: bool) -> dict[str, str]:
    headers = {"x-kedge-key": printable(key.strip())} if key else {}
    if is_openai and (own := os.environ.get("OPENAI_API_KEY")):
        headers["authorization"] = f"Bearer {printable(own.strip())}"
    if not is_openai and (own := os.environ.get("ANTHROPIC_API_KEY")):
        headers["x-api-key"] = printable(own.strip())
    return headers


def _endpoint(file: Path) -> str | None:
    """That of an OpenAI file, or None for Anthropic's. The gateway names whatever is wrong with the file."""
    with file.open("rb") as lines, contextlib.suppress(ValueError, RecursionError):
        match json.loads(next((line for line in lines if line.removeprefix(codecs.BOM_UTF8).strip()), b"")):
            case {"body": _} as first:
                return RESPONSES.route if first.get("url") == RESPONSES.route else CHAT.route
    return None


def _pending(note: Path, digest: str) -> str | None:
    match note.read_text().split() if note.exists() else []:
        case ["1", sent, name] if sent == digest:
            return name
        case []:
            return None
    raise click.ClickException(f"{note} names a batch of other requests. Delete it, or pass its id to --resume.")


async def _submit(client: Client, file: Path, endpoint: str | None) -> Json:
    with file.open("rb") as content:
        if not endpoint:
            return await client.ask(MESSAGE_BATCHES, aiohttp.get_payload(content, content_type="application/jsonl"))
        form = aiohttp.FormData({"purpose": "batch", "expires_after[seconds]": "3600"}, quote_fields=False)
        form.add_field("file", content, filename="batch.jsonl")
        order = {"input_file_id": (await client.ask("/v1/files", form))["id"], "endpoint": endpoint}
        return await client.ask(OPENAI_BATCHES, aiohttp.JsonPayload(order | {"completion_window": "24h"}))


async def _wait(client: Client, path: str) -> Json:
    state = await client.ask(path)
    pause = 0.1
    if warning := state["kedge"]["warning"]:
        click.echo(warning, err=True)
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), "{task.description}")
    with Progress(*columns, console=Console(stderr=True)) as bar:
        task = bar.add_task("", total=state["kedge"]["total"])
        while True:
            bar.update(task, completed=state["kedge"]["done"], description=_cost(state["kedge"]))
            if state["kedge"]["ended"]:
                return state
            try:
                await asyncio.sleep(pause := min(LONGEST_POLL_SECONDS, pause * 1.2))
                state = await client.ask(path)
            except Away:
                bar.update(task, description="waiting for the gateway")
                await asyncio.sleep(LONGEST_POLL_SECONDS)


async def _save(client: Client, state: Json, output: Path) -> None:
    files = filter(None, map(state.get, ("output_file_id", "error_file_id")))
    paths = [f"/v1/files/{name}/content" for name in files] or [f"{MESSAGE_BATCHES}/{state['id']}/results"]
    with output.open("wb") as results:
        for path in paths:
            async with client.open(path) as response:
                async for piece in response.content.iter_any():
                    results.write(piece)


def _last_line(output: Path) -> str:
    """Results that did not succeed come last."""
    with output.open(encoding="utf-8") as lines:
        return printable("".join(deque(lines, maxlen=1)).strip()[:500])


def _cost(facts: Json) -> str:
    unknown = f" and {facts['unpriced']:,} of unknown price" if facts["unpriced"] else ""
    return f"${facts['cost_usd']:,.4f}{unknown}"
