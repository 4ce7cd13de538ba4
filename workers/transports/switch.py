"""The transport of a gateway: it hands each request to that of its provider's kind."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager

from shared.config.providers import CloudName, Provider
from workers.pipeline.target import Target
from workers.transports import Outgoing, Response, Transport
from workers.transports.azure import AzureTransport
from workers.transports.bedrock import BedrockTransport
from workers.transports.cloud import CloudTransport
from workers.transports.http import HttpClient
from workers.transports.keyed import KeyTransport
from workers.transports.vertex import VertexTransport

CLOUD_TRANSPORTS: Mapping[CloudName, type[CloudTransport]] = {
    "bedrock": BedrockTransport,
    "vertex": VertexTransport,
    "foundry": AzureTransport,
    "azure": AzureTransport,
}


class Switch:
    def __init__(self, http: HttpClient) -> None:
        self._http = http
        self._by_cloud: dict[CloudName | None, Transport] = {None: KeyTransport(http)}
        self._by_cloud |= {cloud: transport(http) for cloud, transport in CLOUD_TRANSPORTS.items()}

    def account(self, provider: Provider, credential: Mapping[str, str]) -> str:
        return self._by_cloud[provider.cloud].account(provider, credential)

    def open(self, target: Target, outgoing: Outgoing) -> AbstractAsyncContextManager[Response]:
        return self._by_cloud[target.provider.cloud].open(target, outgoing)

    async def close(self) -> None:
        await self._http.close()
