"""Each cloud's front door on loopback, before a simulated model. `test_servers` drives them with the official SDKs."""

import asyncio
import base64
import json
import re
import struct
import zlib
from collections import deque
from dataclasses import dataclass
from urllib.parse import unquote

from aiohttp import web
from aiohttp.test_utils import TestServer
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from kedge.simulator import Model, replies
from kedge.simulator.server import Simulator
from shared import sse

KEY = "dummy-key"
AWS_SECRET = "dummy/secret"
REGION = "us-west-2"
NEW_VERSION = "2026-10-21"
UNKNOWN_BETAS = re.compile(r"oauth|claude-code|fast-mode|prompt-caching-scope|advanced-tool-use")


class Refused(Exception):
    def __init__(self, status, message, kind=""):
        self.status, self.message, self.kind = status, message, kind


@dataclass
class Arrival:
    path: str
    headers: dict
    raw: bytes
    body: dict
    model: str = ""
    dialect: str = "messages"
    streams: bool = False
    counts: bool = False
    betas: tuple = ()


class Cloud:
    caching = "markers"

    def __init__(self):
        self.simulator = Simulator(Model(self.caching))
        self.seen = []  # What it admitted.
        self.refused = []
        self.script = deque()  # Responses, or functions that make the bytes of a stream from its true frames.
        self.revoked = set()  # Tokens and access keys.

    calls = property(lambda self: self.simulator.calls)
    url = property(lambda self: f"http://127.0.0.1:{self._server.port}")

    async def __aenter__(self):
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self._serve)
        self._server = await TestServer(app).__aenter__()
        return self

    async def __aexit__(self, *_):
        await self._server.close()

    async def _serve(self, request):
        raw = await request.read()
        headers = {name.lower(): value for name, value in request.headers.items()}
        arrival = Arrival(request.raw_path.partition("?")[0], headers, raw, json.loads(raw or "{}"))
        arrival.model = arrival.body.get("model")
        arrival.streams = bool(arrival.body.get("stream"))
        arrival.betas = tuple(filter(None, headers.get("anthropic-beta", "").split(",")))
        try:
            self.admit(arrival)
        except Refused as refusal:
            self.refused.append(refusal.message)
            return self.error(refusal.status, refusal.message, refusal.kind)
        self.seen.append(arrival)
        step = self.script.popleft() if self.script else b"".join
        return step if isinstance(step, web.Response) else await self._answer(request, arrival, step)

    async def _answer(self, request, arrival, join):
        body = {name: value for name, value in arrival.body.items() if not name.startswith("anthropic_")}
        body |= {"model": arrival.model}
        if arrival.counts:
            return web.json_response(self.count(self.simulator.model.admit("messages", body, 0).bill.total))
        if arrival.dialect == "embeddings":
            data = [{"object": "embedding", "index": 0, "embedding": [0.5]}]
            return web.json_response({"object": "list", "data": data, "usage": {"prompt_tokens": 1000}})
        status, whole = self.simulator.answer(arrival.dialect, body)
        if status != 200:
            return self.error(status, whole["error"]["message"])
        if not arrival.streams:
            return web.json_response(whole)
        response = web.StreamResponse(headers={"content-type": self.stream_type})
        await response.prepare(request)
        pieces = join(self.frames(arrival.dialect, list(replies.EVENTS[arrival.dialect](body, whole))))
        for piece in [pieces] if isinstance(pieces, bytes) else pieces:
            await response.write(piece)
            await asyncio.sleep(0)
        return response

    stream_type = "text/event-stream"

    def frames(self, dialect, events):
        return [sse.named(event).encode() for event in events]

    def count(self, tokens):
        return {"input_tokens": tokens}

    def check_token(self, arrival, issued_for):
        token = arrival.headers.get("authorization", "").removeprefix("Bearer ")
        if not token.startswith(issued_for) or token in self.revoked:
            raise Refused(401, "The access token is missing, invalid or expired.", "UNAUTHENTICATED")


def refuse_extras(arrival, *names):
    for name in [*names, "inference_geo", "speed", "mcp_servers"]:
        if name in arrival.body:
            raise Refused(400, f"{name}: Extra inputs are not permitted")
    if any(map(UNKNOWN_BETAS.match, arrival.betas)):
        raise Refused(400, "invalid beta flag")


def route(pattern, arrival):
    if not (found := re.fullmatch(pattern, arrival.path)):
        raise Refused(404, f"No route {arrival.path}", "NOT_FOUND")
    return found


def aws_frame(payload, **headers):
    head = b""
    for name, value in headers.items():
        name = ":" + name.replace("_", "-")
        head += struct.pack(f">B{len(name)}sBH", len(name), name.encode(), 7, len(value)) + value.encode()
    body = json.dumps(payload).encode()
    frame = struct.pack(">II", len(head) + len(body) + 16, len(head))
    for part in (b"", head + body):
        frame += part + zlib.crc32(frame + part).to_bytes(4)
    return frame


def aws_exception(kind, message):
    return aws_frame({"message": message}, message_type="exception", exception_type=kind)


class Bedrock(Cloud):
    stream_type = "application/vnd.amazon.eventstream"
    region = REGION

    def admit(self, arrival):
        if arrival.headers.get("authorization") != f"Bearer {KEY}":
            self._check_signature(arrival)
        model, method = route(r"/model/([^/]+)/(invoke|invoke-with-response-stream|count-tokens)", arrival).groups()
        arrival.model = unquote(model)
        arrival.streams = method.endswith("stream")
        arrival.counts = method == "count-tokens"
        if arrival.counts:
            if not arrival.model.startswith("anthropic."):
                raise Refused(400, "The provided model doesn't support counting tokens.")
            arrival.body = json.loads(base64.b64decode(arrival.body["input"]["invokeModel"]["body"]))
        if arrival.body.get("max_tokens", 0) <= arrival.body.get("thinking", {}).get("budget_tokens", 0):
            raise Refused(400, "max_tokens must be above the thinking budget")
        is_new = re.search(r"-(4-[78]|5-5)$", arrival.model)
        if arrival.body.get("anthropic_version") not in ("bedrock-2023-05-31", *([NEW_VERSION] if is_new else [])):
            raise Refused(400, "Invalid API version")
        arrival.betas = tuple(arrival.body.get("anthropic_beta", ()))
        refuse_extras(arrival, "model", "stream", *([] if is_new else ["cache_control"]))

    def _check_signature(self, arrival):
        form = r"AWS4-HMAC-SHA256 Credential=(\w+)/\S+, SignedHeaders=(\S+), Signature=(\w+)"
        if not (given := re.fullmatch(form, arrival.headers.get("authorization", ""))):
            raise Refused(403, "Please make sure your API Key is valid.", "AccessDeniedException")
        if given[1] in self.revoked:
            raise Refused(403, "The security token included in the request is expired", "ExpiredTokenException")
        headers = {name: arrival.headers[name] for name in given[2].split(";")}
        request = AWSRequest("POST", self.url + arrival.path, headers, arrival.raw)
        request.context["timestamp"] = arrival.headers["x-amz-date"]
        signer = SigV4Auth(Credentials(given[1], AWS_SECRET), "bedrock", self.region)
        canonical = signer.canonical_request(request)
        if signer.signature(signer.string_to_sign(request, canonical), request) != given[3]:
            message = f"The signature does not match.\n\nThe Canonical String should have been\n'{canonical}'"
            raise Refused(403, message, "InvalidSignatureException")

    def error(self, status, message, kind=""):
        headers = {"x-amzn-errortype": f"{kind or 'ValidationException'}:http://aws.invalid/", "x-amzn-requestid": "r1"}
        return web.json_response({"message": message}, status=status, headers=headers)

    def frames(self, dialect, events):
        events[-1] |= {"amazon-bedrock-invocationMetrics": {"inputTokenCount": 1}}
        chunks = [{"bytes": base64.b64encode(json.dumps(event).encode()).decode(), "p": "abc"} for event in events]
        return [aws_frame(chunk, message_type="event", event_type="chunk") for chunk in chunks]

    def count(self, tokens):
        return {"inputTokens": tokens}


class Vertex(Cloud):
    """It is Google's token endpoint too."""

    def __init__(self):
        super().__init__()
        self.tokens = []
        self.grant_error = None
        self.is_down = False

    async def _serve(self, request):
        if request.path != "/token":
            return await super()._serve(request)
        if self.is_down:
            request.transport.close()
        if self.grant_error:
            return web.json_response({"error": "invalid_grant", "error_description": self.grant_error}, status=400)
        self.tokens.append(f"google-{len(self.tokens)}")
        return web.json_response({"access_token": self.tokens[-1], "expires_in": 3600})

    def admit(self, arrival):
        self.check_token(arrival, "google-")
        method = "streamRawPredict" if arrival.streams else "rawPredict"
        models = "/v1/projects/team/locations/us-east5/publishers/anthropic/models"
        model = unquote(route(rf"{models}/([^/:]+):{method}", arrival)[1])
        arrival.counts = model == "count-tokens"
        arrival.model = arrival.body["model"] if arrival.counts else model
        if arrival.body.get("anthropic_version") not in ("vertex-2023-10-16", NEW_VERSION):
            raise Refused(400, "anthropic_version: it is not valid")
        refuse_extras(arrival, *([] if arrival.counts else ["model"]))

    def error(self, status, message, kind=""):
        return web.json_response([{"error": {"code": status, "message": message, "status": kind}}], status=status)


class Foundry(Cloud):
    def admit(self, arrival):
        if arrival.headers.get("x-api-key") != KEY:
            self.check_token(arrival, "https://ai.azure.com/")
        arrival.counts = bool(route(r"/anthropic/v1/messages(/count_tokens)?", arrival)[1])
        if "anthropic-version" not in arrival.headers or "anthropic_version" in arrival.body:
            raise Refused(400, "anthropic-version: header is required")

    def error(self, status, message, kind=""):
        return web.json_response({"error": {"code": kind or str(status), "message": message}}, status=status)


class Azure(Foundry):
    caching = "automatic"

    def admit(self, arrival):
        if arrival.headers.get("api-key") != KEY and arrival.headers.get("authorization") != f"Bearer {KEY}":
            self.check_token(arrival, "https://cognitiveservices.azure.com/")
        arrival.dialect = route(r"/openai/v1/(chat/completions|responses|embeddings)", arrival)[1].split("/")[0]

    def frames(self, dialect, events):
        if dialect != "chat":
            return super().frames(dialect, events)
        opening = {"id": "", "object": "", "created": 0, "model": "", "choices": [], "prompt_filter_results": []}
        verdict = opening | {"choices": [{"index": 0, "finish_reason": None, "content_filter_results": {}}]}
        chunks = [opening, *events[:-1], verdict, events[-1]]
        return [event.encode() for event in [*map(sse.unnamed, chunks), sse.DONE]]
