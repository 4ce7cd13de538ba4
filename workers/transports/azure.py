"""Claude on Foundry and GPT on Azure OpenAI. Both take their vendor's requests, with a key or a token from Entra."""

from shared.config.providers import Provider
from workers.pipeline.history.request import Request
from workers.pipeline.target import Target
from workers.transports import Outgoing
from workers.transports.cloud import Addressed, CloudTransport
from workers.transports.credentials import Lease, Source
from workers.transports.keyed import url_of


class AzureTransport(CloudTransport):
    @staticmethod
    def address(target: Target, outgoing: Outgoing) -> Addressed:
        body = outgoing.body.encode() if isinstance(outgoing.body, Request) else outgoing.body
        return Addressed(url_of(target.provider, outgoing), dict(outgoing.headers), body)

    @staticmethod
    def sign_in(provider: Provider) -> Source:
        from azure.identity import DefaultAzureCredential

        identity = DefaultAzureCredential()

        def fetch() -> Lease:
            token = identity.get_token_info(provider.token_scope)
            return Lease.of_token(token.token, token.expires_on)

        return fetch
