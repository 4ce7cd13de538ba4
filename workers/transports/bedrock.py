"""Claude on Amazon Bedrock, through InvokeModel, which takes every model and every ARN."""

import base64
import re
import time
from collections.abc import AsyncIterator
from functools import partial
from typing import TYPE_CHECKING, Any

from shared import sse, wire
from shared.config.providers import Provider
from shared.dialects import MESSAGES
from workers.pipeline.fit import fields
from workers.pipeline.history.request import Request
from workers.pipeline.target import Target
from workers.transports import Outgoing
from workers.transports.cloud import Addressed, CloudTransport, model_in_path, versioned
from workers.transports.cloud_errors import CloudResponse, parsed
from workers.transports.credentials import Lease, Outage, Signable, Source
from workers.transports.failure import Failure

if TYPE_CHECKING:
    from botocore.credentials import ReadOnlyCredentials

LEASE_SECONDS = 60  # botocore renews a role's keys at least this long before they expire.
COUNTED_OUTPUT_TOKENS = 1024
_STATUSES = {  # By the kind of error, where Bedrock's own status says something else or there is none.
    "expiredtokenexception": 401,
    "internalserverexception": 500,
    "invalidsignatureexception": 401,
    "modelerrorexception": 502,
    "modelstreamerrorexception": 502,
    "modeltimeoutexception": 504,
    "servicequotaexceededexception": 429,
    "serviceunavailableexception": 503,
    "throttlingexception": 429,
    "unrecognizedclientexception": 401,
    "validationexception": 400,
}
_BAD_KEY = re.compile(r"(?i)(token|key) .{0,30}(expired|is invalid)|invalid api key|api key is valid")
_PROFILE_PREFIX = re.compile(r"^.+?(?=anthropic\.)")
_OWN_FIGURES = "amazon-bedrock-invocationMetrics"


class BedrockTransport(CloudTransport):
    @staticmethod
    def address(target: Target, outgoing: Outgoing) -> Addressed:
        request, headers = versioned(target.provider, outgoing)
        if betas := headers.pop("anthropic-beta", "").replace(",", " ").split():
            request = request.setting(anthropic_beta=betas)
        method = "invoke-with-response-stream" if request.get("stream") else "invoke"
        request = request.without("model", "stream")
        models = f"{target.provider.base_url}/model"
        model = model_in_path(target)
        if outgoing.action == "count_tokens":  # It refuses the id of a profile, and takes that of its model.
            url = f"{models}/{_PROFILE_PREFIX.sub('', model, 1)}/count-tokens"
            return Addressed(url, headers, _to_count(request), _Count)
        return Addressed(f"{models}/{model}/{method}", headers, request.encode(), _BedrockResponse)

    @staticmethod
    def sign_in(provider: Provider) -> Source:
        import botocore.session
        from botocore.exceptions import ConnectionError, HTTPClientError, NoCredentialsError

        session = botocore.session.Session(profile=provider.profile)

        def fetch() -> Lease:
            try:
                if not (identity := session.get_credentials()):
                    raise NoCredentialsError
                return Lease(partial(_signature, identity.get_frozen_credentials()), time.time() + LEASE_SECONDS)
            except (ConnectionError, HTTPClientError) as fault:
                raise Outage from fault

        return fetch


def _signature(keys: "ReadOnlyCredentials", request: Signable) -> dict[str, str]:
    """Only AWS's own headers are signed: a proxy may change the others."""
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest

    headers = {name: value for name, value in request.headers.items() if name.startswith("x-amz")}
    signed = AWSRequest("POST", request.url, headers, request.body)
    SigV4Auth(keys, "bedrock", str(request.region)).add_auth(signed)
    return {name.lower(): value for name, value in signed.headers.items()}


def _to_count(request: Request) -> bytes:
    """It counts a whole call, which needs an output limit above any thinking budget."""
    budget = fields.read(request, "thinking.budget_tokens")
    limit = COUNTED_OUTPUT_TOKENS + (budget if type(budget) is int else 0)
    body = base64.b64encode(request.setting(max_tokens=limit).encode())
    return b'{"input":{"invokeModel":{"body":"%b"}}}' % body


class _BedrockResponse(CloudResponse):
    async def failure(self) -> Failure:
        kind = self._response.headers.get("x-amzn-errortype", "").partition(":")[0]
        message = _message(await self.whole())
        status = 401 if self.status == 403 and _BAD_KEY.search(message) else _STATUSES.get(kind.lower(), self.status)
        refusal = self._refusal(message, status)
        return Failure(refusal.status, refusal.body(MESSAGES), self.headers)

    async def events(self, opaque: re.Pattern[bytes] | None) -> AsyncIterator[list[sse.Event]]:
        """Half a frame at the end is left unread, and so the reply lacks its last event."""
        from botocore.eventstream import EventStreamBuffer, ParserError

        frames = EventStreamBuffer()
        reader = sse.Reader(opaque)
        async for piece in self.pieces():
            frames.add_data(piece)
            events: list[sse.Event] = []
            try:
                for frame in frames:
                    events += self._events_in(frame)
            except (ParserError, *wire.MALFORMED):
                events.append(self._error_event("Bedrock's stream is damaged.", 502))
            yield reader.feed(b"".join([event.encode() for event in events]))

    def _events_in(self, frame: Any) -> list[sse.Event]:
        headers = frame.headers
        if headers[":message-type"] != "event":
            kind = headers.get(":exception-type") or headers.get(":error-code", "")
            message = headers.get(":error-message") or _message(frame.payload)
            return [self._error_event(message, _STATUSES.get(kind.lower(), 500))]
        if headers.get(":event-type") != "chunk":
            return []
        data = base64.b64decode(wire.loads(frame.payload)["bytes"])
        event = wire.loads(data)
        return [sse.named(event) if event.pop(_OWN_FIGURES, None) else sse.Event(event["type"], data)]


class _Count(_BedrockResponse):
    async def whole(self) -> bytes:
        body = await super().whole()
        return body if self.status >= 400 else wire.dumps({"input_tokens": wire.loads(body)["inputTokens"]})


def _message(body: bytes) -> str:
    """The refusal of a signature goes on to quote the request, with the session's token."""
    error = parsed(body)
    message = error.get("message") or error.get("Message") if isinstance(error, dict) else None
    return str(message or error).partition("The Canonical String")[0].strip()
