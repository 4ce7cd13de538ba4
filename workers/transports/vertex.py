"""Claude on Google's Vertex AI."""

import math
from datetime import UTC

from shared.config.providers import Provider
from workers.pipeline.target import Target
from workers.transports import Outgoing
from workers.transports.cloud import Addressed, CloudTransport, model_in_path, versioned
from workers.transports.credentials import Lease, Outage, Source


class VertexTransport(CloudTransport):
    @staticmethod
    def address(target: Target, outgoing: Outgoing) -> Addressed:
        provider = target.provider
        request, headers = versioned(provider, outgoing)
        place = f"projects/{provider.project}/locations/{provider.region}"
        models = f"{provider.base_url}/{place}/publishers/anthropic/models"
        if outgoing.action == "count_tokens":
            return Addressed(f"{models}/count-tokens:rawPredict", headers, request.encode())
        model = model_in_path(target).replace(":", "%3A")  # A colon begins the method's name.
        method = "streamRawPredict" if request.get("stream") else "rawPredict"
        return Addressed(f"{models}/{model}:{method}", headers, request.without("model").encode())

    @staticmethod
    def sign_in(provider: Provider) -> Source:
        import google.auth
        from google.auth.exceptions import GoogleAuthError, TransportError
        from google.auth.transport.requests import Request

        identity, _ = google.auth.default(scopes=[provider.token_scope])

        def fetch() -> Lease:
            try:
                identity.refresh(Request())
            except GoogleAuthError as fault:
                if isinstance(fault, TransportError) or fault.retryable:
                    raise Outage from fault
                raise
            expiry = identity.expiry
            return Lease.of_token(str(identity.token), expiry.replace(tzinfo=UTC).timestamp() if expiry else math.inf)

        return fetch
