"""Spans. While traces are off, these do nothing and OpenTelemetry is not imported."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Literal

Kind = Literal["SERVER", "CONSUMER", "CLIENT"]
Context = dict[str, str]  # W3C's headers.
Facts = Mapping[str, str | int | float | list[str] | None]  # A span's attributes. Never prompt text or a credential.

_ENDPOINT_VARIABLES = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


class Span:
    def __init__(self, context: Context) -> None:
        self.context = context  # For its children, in any process.

    def end(self, facts: Facts, *, error: str | None = None) -> None:
        """`error` is a kind of fault, never a message, which may quote a prompt."""


_begin: Callable[[Kind, str, Context, float | None], Span] | None = None


def is_on() -> bool:
    return _begin is not None


def begin(kind: Kind, name: str, parent: Context, at: float | None = None) -> Span:
    return _begin(kind, name, parent, at) if _begin else Span(parent)


def context_in(headers: Mapping[str, str]) -> Context:
    return {name: headers[name] for name in ("traceparent", "tracestate") if name in headers}


@contextlib.contextmanager
def exporting(role: str, endpoint: str) -> Iterator[None]:
    """Turn traces on, if the config's endpoint or the standard variables ask for them."""
    global _begin
    if not _is_wanted(endpoint):
        yield
        return
    from shared.telemetry.otlp import Exporter

    with contextlib.closing(Exporter(role, endpoint)) as exporter:
        _begin = exporter.begin
        yield


def _is_wanted(endpoint: str) -> bool:
    exporters = os.environ.get("OTEL_TRACES_EXPORTER", "").lower()
    if os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true" or (exporters and "otlp" not in exporters):
        return False
    return bool(endpoint or exporters or any(map(os.environ.get, _ENDPOINT_VARIABLES)))
