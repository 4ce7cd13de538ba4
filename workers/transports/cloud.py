"""What the clouds' transports have in common: a credential that expires, and ways of naming a model and a version."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import NamedTuple
from urllib.parse import quote

from yarl import URL

from shared.config.providers import Provider
from shared.dialects import MESSAGES, Dialect
from workers.pipeline.history.request import Request
from workers.pipeline.target import Target, digest_of
from workers.transports import Outgoing, Response
from workers.transports.cloud_errors import CloudResponse
from workers.transports.credentials import Credential, Lease, NoCredential, Outage, Signable, Source
from workers.transports.failure import Failure
from workers.transports.http import HttpClient


class Addressed(NamedTuple):
    """A request as its cloud takes it, but for the credential."""

    url: str  # Already quoted.
    headers: dict[str, str]
    body: bytes | None
    reader: type[CloudResponse] = CloudResponse


class CloudTransport(ABC):
    def __init__(self, http: HttpClient) -> None:
        self._http = http
        self._credentials: dict[tuple[str | None, str], Credential] = {}

    @staticmethod
    @abstractmethod
    def address(target: Target, outgoing: Outgoing) -> Addressed: ...

    @staticmethod
    @abstractmethod
    def sign_in(provider: Provider) -> Source:
        """Find the identity of a provider that has no key. This imports the cloud's library, and blocks."""

    def account(self, provider: Provider, credential: Mapping[str, str]) -> str:
        """As the config names it, since a cloud's keys and tokens rotate while its cache stays."""
        place = (provider.region, provider.project, provider.profile)
        return digest_of(provider.name, provider.base_url, *filter(None, place))

    @contextlib.asynccontextmanager
    async def open(self, target: Target, outgoing: Outgoing) -> AsyncIterator[Response]:
        async with contextlib.AsyncExitStack() as stack:
            yield await self._enter(stack, target, outgoing)

    async def close(self) -> None:
        await self._http.close()

    async def _enter(self, stack: contextlib.AsyncExitStack, target: Target, outgoing: Outgoing) -> Response:
        """A fetched credential that the cloud refuses is fetched again, once."""
        if target.credential:
            return await stack.enter_async_context(self._send(target, outgoing, None))
        credential = self._credential(target.provider)
        lease = await _lease(credential, target.provider, outgoing.dialect)
        try:
            return await stack.enter_async_context(self._send(target, outgoing, lease))
        except Failure as failure:
            if failure.status != 401 or not credential.reject(lease):
                raise
        lease = await _lease(credential, target.provider, outgoing.dialect)
        return await stack.enter_async_context(self._send(target, outgoing, lease))

    def _credential(self, provider: Provider) -> Credential:
        identity = (provider.profile, provider.token_scope)
        if identity not in self._credentials:
            self._credentials[identity] = Credential(provider.name, partial(self.sign_in, provider))
        return self._credentials[identity]

    def _send(self, target: Target, outgoing: Outgoing, lease: Lease | None) -> AbstractAsyncContextManager[Response]:
        url, headers, body, reader = self.address(target, outgoing)
        headers |= lease.authorize(Signable(url, headers, body, target.provider.region)) if lease else target.credential
        return self._http.open(outgoing.dialect, URL(url, encoded=True), headers, body, reader)


async def _lease(credential: Credential, provider: Provider, dialect: Dialect) -> Lease:
    try:
        return await credential.lease()
    except Outage:
        message = f"The service that gives Kedge its credential for {provider.name} did not answer."
        raise Failure.of(dialect, 503, message) from None
    except NoCredential:
        message = f"Kedge's credential for {provider.name} is missing or has expired. `kedge check` says why."
        raise Failure.of(dialect, 401, message) from None


def model_in_path(target: Target) -> str:
    """A pattern lets the caller name the model, and no name may lead to another route."""
    model = target.model
    if not model.strip("."):
        raise Failure.of(MESSAGES, 400, "model: this cannot be the id of a model.")
    return quote(model, safe=":@")


def versioned(provider: Provider, outgoing: Outgoing) -> tuple[Request, dict[str, str]]:
    """The request and its headers, with the API version moved to the body. A client's is never raised."""
    if not isinstance(outgoing.body, Request):
        raise Failure.of(outgoing.dialect, 404, f"{provider.name} has no such route. List its models under [models].")
    headers = dict(outgoing.headers)
    asked = headers.pop("anthropic-version", "")
    is_kept = provider.takes_later_versions and asked > MESSAGES.headers["anthropic-version"]
    return outgoing.body.setting(anthropic_version=asked if is_kept else provider.api_version), headers
