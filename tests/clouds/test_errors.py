"""Whatever goes wrong on a cloud reaches the client as an error of its own dialect."""

import json

import pytest
from aiohttp import web

from tests.clouds.conftest import ask
from tests.clouds.servers import aws_exception, aws_frame
from tests.gateway.talk import DIALECTS, Talk

WORDS = "Try again later."


def small(dialect, **fields):
    return Talk(dialect, "m", system="Be brief.").body(**fields)


def error_in(answer, dialect):
    assert (answer.json.get("type") == "error") == (dialect == "messages")
    return answer.json["error"]


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    ("name", "given", "kind", "status", "error_type"),
    [
        ("bedrock", 429, "ThrottlingException", 429, "rate_limit_error"),
        ("bedrock", 400, "ServiceQuotaExceededException", 429, "rate_limit_error"),
        ("bedrock", 403, "AccessDeniedException", 403, "permission_error"),
        ("bedrock", 424, "ModelErrorException", 502, "api_error"),
        ("bedrock", 408, "ModelTimeoutException", 504, "timeout_error"),
        ("vertex", 429, "RESOURCE_EXHAUSTED", 429, "rate_limit_error"),
        ("foundry", 429, "RateLimitReached", 429, "rate_limit_error"),
        ("azure", 429, "429", 429, "rate_limit_error"),
        ("azure", 404, "DeploymentNotFound", 404, "not_found_error"),
    ],
)
async def test_a_refusal_keeps_its_meaning(bench, clouds, dialect, name, given, kind, status, error_type):
    bench.worker(clouds.config(name))
    clouds[name].script.append(clouds[name].error(given, WORDS, kind))
    clouds[name].script[0].headers["retry-after"] = "7"

    answer = await bench.post(small(dialect), dialect)

    error = error_in(answer, dialect)
    assert (answer.status, error["type"], error["message"]) == (status, error_type, WORDS)
    assert answer.headers["retry-after"] == "7"
    assert dialect == "messages" or (error["code"] == "rate_limit_exceeded") == (status == 429)


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [("bedrock", 400, "Input is too long for requested model."), ("vertex", 413, "Prompt is too long")],
)
async def test_an_overflow_has_the_words_that_make_clients_compact(bench, clouds, name, status, words):
    bench.worker(clouds.config(name))
    clouds[name].script.extend(clouds[name].error(status, words) for _ in range(2))

    messages = await bench.post(small("messages"))
    chat = await bench.post(small("chat"), "chat")

    assert (messages.status, chat.status, chat.json["error"]["code"]) == (400, 400, "context_length_exceeded")
    assert messages.json["error"]["message"].startswith("prompt is too long")


async def test_an_error_loses_nothing_that_a_client_can_use(bench, clouds):
    anthropics = b'{"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}, "request_id": "r"}'
    filtered = {"code": "content_filter", "message": "No.", "param": "prompt", "innererror": {"hate": True}}
    clouds.vertex.script.append(web.Response(status=529, body=anthropics))
    clouds.azure.script.append(web.json_response({"error": filtered}, status=400))
    clouds.bedrock.script.append(
        web.Response(status=502, text="<h1>Bad gateway</h1>", headers={"x-amzn-requestid": "r"})
    )

    vertex = await bench.post(ask(), worker=bench.worker(clouds.config("vertex")))
    azure = await bench.post(ask(), "chat", worker=bench.worker(clouds.config("azure")))
    bedrock = await bench.post(ask(), worker=bench.worker(clouds.config("bedrock")))

    assert vertex.body == anthropics
    assert azure.json["error"] == filtered | {"type": "invalid_request_error"}
    assert (bedrock.json["error"]["message"], bedrock.headers["request-id"]) == ("<h1>Bad gateway</h1>", "r")


THROTTLED = aws_exception("throttlingException", WORDS)
UNAVAILABLE = aws_frame({}, message_type="error", error_code="ServiceUnavailableException", error_message=WORDS)
GOOGLES = json.dumps([{"error": {"code": 429, "message": WORDS, "status": "RESOURCE_EXHAUSTED"}}], indent=2).encode()
FOUNDRYS = b'data: {"error": {"code": "RateLimitReached", "message": "Try again later."}}\n\n'
ENDINGS = {
    "throttling": ("bedrock", lambda rest: THROTTLED, "rate_limit_error"),
    "an error frame": ("bedrock", lambda rest: UNAVAILABLE, "overloaded_error"),
    "a bad checksum": ("bedrock", lambda rest: rest[:40] + b"?" + rest[41:], "api_error"),
    "half a frame": ("bedrock", lambda rest: rest[:40], "api_error"),
    "no event": (
        "bedrock",
        lambda rest: aws_frame({"bytes": "e30="}, message_type="event", event_type="chunk"),
        "api_error",
    ),
    "Google's": ("vertex", lambda rest: GOOGLES, "rate_limit_error"),
    "Foundry's": ("foundry", lambda rest: FOUNDRYS, "rate_limit_error"),
}


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("fault", ENDINGS)
async def test_a_fault_in_mid_stream_ends_it_with_an_error(bench, clouds, fault, dialect):
    name, ending, error_type = ENDINGS[fault]
    bench.worker(clouds.config(name))
    clouds[name].script.append(lambda frames: b"".join(frames[:-3]) + ending(b"".join(frames[-3:])))

    answer = await bench.send(small(dialect, stream=True), dialect)

    [error] = [event["error"] for event in answer.events if "error" in event]
    assert b"Done." in answer.body and error["type"] == error_type
    assert not any(end in answer.body for end in (b"message_stop", b"[DONE]", b"response.completed"))


@pytest.mark.parametrize(("name", "first"), [("bedrock", THROTTLED), ("vertex", GOOGLES), ("foundry", FOUNDRYS)])
async def test_throttling_as_a_streams_first_event_is_a_429(bench, clouds, name, first):
    bench.worker(clouds.config(name))
    clouds[name].script.append(lambda frames: first)

    answer = await bench.post(ask(stream=True))

    assert (answer.status, error_in(answer, "messages")) == (429, {"type": "rate_limit_error", "message": WORDS})


async def test_bedrocks_frames_may_arrive_a_byte_at_a_time(bench, clouds):
    bench.worker(clouds.config("bedrock"))
    clouds.bedrock.script.append(lambda frames: [bytes([byte]) for byte in b"".join(frames)])

    bytewise = await bench.send(ask(stream=True))
    whole = await bench.send(ask(stream=True))

    assert bytewise.events[1:] == whole.events[1:] and whole.events[-1] == {"type": "message_stop"}
