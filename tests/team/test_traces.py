"""One trace, from the caller to each attempt."""

import subprocess
import sys

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from kedge.simulator import Reply
from tests.fleet import clean_environment
from tests.trust.client import question, until

TRACE, CALLER = "5b8aa5a2d2c872e8321cf37308d69df2", "051581bf3cb55c13"
ONE_SPAN = """
import sys, edge.app, workers.worker, workers.aggregator
from shared.telemetry import tracing
with tracing.exporting("edge", ""):
    tracing.begin("SERVER", "from the environment", {"traceparent": "nonsense"}).end({})
print(any(name.startswith("opentelemetry") for name in sys.modules))
"""


def spans(listener):
    exports = map(ExportTraceServiceRequest.FromString, list(listener.exports))
    scopes = [scope for export in exports for resource in export.resource_spans for scope in resource.scope_spans]
    return [span for scope in scopes for span in scope.spans]


def facts(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


def imports_the_sdk(home, **env):
    command = [sys.executable, "-c", ONE_SPAN]
    done = subprocess.run(command, env=clean_environment(home, **env), capture_output=True, check=True, timeout=60)
    return done.stdout == b"True\n"


async def test_each_attempt_is_a_span_in_the_callers_trace(admin, provider, listener):
    def of_the_trace():
        found = [span for span in spans(listener) if span.trace_id.hex() == TRACE]
        return len(found) == 4 and sorted(found, key=lambda span: span.start_time_unix_nano)

    provider.script += [Reply(status=500), Reply("A private answer.")]
    headers = {"traceparent": f"00-{TRACE}-{CALLER}-01", "x-kedge-tags": "repo=api"}

    assert await admin.works(body=question("messages", "A private question.", model="priced"), headers=headers)

    edge, worker, failed, worked = await until(of_the_trace)
    parents = [span.parent_span_id for span in (edge, worker, failed, worked)]
    assert parents == [bytes.fromhex(CALLER), edge.span_id, worker.span_id, worker.span_id]
    assert (edge.name, worked.name, facts(failed)["error.type"]) == ("POST /v1/messages", "chat simulated", "500")
    wanted = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "anthropic",
        "gen_ai.usage.output_tokens": provider.calls[-1].output_tokens,
        "kedge.tag.repo": "api",
    }
    assert wanted.items() <= facts(worked).items()
    assert not any(secret in b"".join(listener.exports) for secret in (b"A private", b"sk-planted", admin.key.encode()))


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize(
    ("dialect", "reason"), [("messages", "end_turn"), ("chat", "stop"), ("responses", "completed")]
)
async def test_a_span_says_what_answered_and_why_it_stopped(admin, provider, listener, dialect, reason, streams):
    provider.script.append(Reply("Yes.", thinking="Let me think that over."))
    answer = await admin.call(dialect, question(dialect, stream=streams))

    def attempts():
        of_call = [
            each for each in map(facts, spans(listener)) if answer.headers["x-kedge-request-id"] in each.values()
        ]
        return [each for each in of_call if "gen_ai.operation.name" in each]

    [attempt] = await until(attempts)
    assert attempt["gen_ai.response.model"] == "simulated"
    assert [each.string_value for each in attempt["gen_ai.response.finish_reasons"].values] == [reason]
    if dialect != "messages":  # The simulated Claude does not count its thinking apart.
        assert 0 < attempt["gen_ai.usage.reasoning.output_tokens"] < attempt["gen_ai.usage.output_tokens"]


def test_the_sdk_is_imported_only_when_an_endpoint_is_given(tmp_path, listener):
    assert not imports_the_sdk(tmp_path)
    assert imports_the_sdk(tmp_path, OTEL_EXPORTER_OTLP_ENDPOINT=listener.url)
    assert "from the environment" in [span.name for span in spans(listener)]
