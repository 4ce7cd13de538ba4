"""The OpenTelemetry SDK. A thread exports from a bounded queue, so a dead collector costs spans and never time."""

import os
import threading

import structlog
from opentelemetry import trace
from opentelemetry.context import Context as ParentContext
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from shared.telemetry.tracing import Context, Facts, Kind, Span

TRACES_PATH = "/v1/traces"
LONGEST_TEXT = 256
LAST_EXPORT_SECONDS = 2
_W3C = TraceContextTextMapPropagator()
log = structlog.get_logger()


class _Recorded(Span):
    def __init__(self, span: trace.Span) -> None:
        super().__init__({})
        self._span = span
        _W3C.inject(self.context, trace.set_span_in_context(span))

    def end(self, facts: Facts, *, error: str | None = None) -> None:
        self._span.set_attributes({name: value for name, value in facts.items() if value not in (None, "")})
        if error:
            self._span.set_attribute("error.type", error)
            self._span.set_status(trace.StatusCode.ERROR)
        self._span.end()


class Exporter:
    def __init__(self, role: str, endpoint: str) -> None:
        """With no `endpoint`, the SDK takes it from the standard variables, as it does its other settings."""
        protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
        if protocol == "grpc":
            log.warning("traces go over HTTP, not gRPC: give the collector's HTTP port, which is usually 4318")
        url = endpoint.rstrip("/").removesuffix(TRACES_PATH) + TRACES_PATH if endpoint else None
        ours = Resource.create({"service.name": "kedge", "kedge.role": role})
        self._provider = TracerProvider(
            resource=ours.merge(OTELResourceDetector().detect()),
            span_limits=SpanLimits(max_span_attribute_length=LONGEST_TEXT),
            shutdown_on_exit=False,
        )
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(url)))
        self._tracer = self._provider.get_tracer("kedge")

    def begin(self, kind: Kind, name: str, parent: Context, at: float | None) -> Span:
        start = None if at is None else int(at * 1e9)
        context = _W3C.extract(parent, ParentContext())
        return _Recorded(self._tracer.start_span(name[:LONGEST_TEXT], context, trace.SpanKind[kind], start_time=start))

    def close(self) -> None:
        """The SDK would wait half a minute for a dead collector."""
        closing = threading.Thread(target=self._provider.shutdown, daemon=True)
        closing.start()
        closing.join(LAST_EXPORT_SECONDS)
