"""This process's Prometheus metrics. Each is defined beside the code that moves it."""

import prometheus_client

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]


def exposition() -> str:
    return prometheus_client.generate_latest().decode()
