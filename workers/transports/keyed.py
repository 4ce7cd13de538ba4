"""The transport of providers that take a key in a header."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager

from shared.config.providers import Provider
from workers.pipeline.history.request import Request
from workers.pipeline.target import Target, digest_of
from workers.transports import Outgoing, Response
from workers.transports.http import HttpClient


class KeyTransport:
    def __init__(self, http: HttpClient) -> None:
        self._http = http

    def account(self, provider: Provider, credential: Mapping[str, str]) -> str:
        keys = {value.split()[-1] for value in credential.values() if value.strip()}
        return digest_of(provider.base_url, *sorted(keys))

    def open(self, target: Target, outgoing: Outgoing) -> AbstractAsyncContextManager[Response]:
        headers = {**outgoing.headers, **target.credential}
        body = outgoing.body.encode() if isinstance(outgoing.body, Request) else outgoing.body
        return self._http.open(outgoing.dialect, url_of(target.provider, outgoing), headers, body)

    async def close(self) -> None:
        await self._http.close()


def url_of(provider: Provider, outgoing: Outgoing) -> str:
    path = outgoing.path or provider.dialects[outgoing.dialect.name]
    if outgoing.action == "models":
        path = path.replace("/chat/completions", "/chat").rpartition("/")[0]  # Beside the dialect's route.
    action = f"/{outgoing.action}" if outgoing.action else ""
    query = f"?{outgoing.query}" if outgoing.query else ""
    return f"{provider.base_url.rstrip('/')}{path}{action}{query}"
