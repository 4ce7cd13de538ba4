"""`/metrics`: every process's metrics, gathered over pub/sub at the time of asking."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass

from aiohttp import web
from prometheus_client import Gauge, generate_latest
from prometheus_client.metrics_core import Metric
from prometheus_client.parser import text_string_to_metric_families
from redis.exceptions import RedisError

from edge.survey import Survey
from shared.queue.protocol import Metrics, Scrape
from shared.redis import keys
from shared.server.access import CALLER, Caller, own_metrics
from shared.server.role import Process
from shared.telemetry import metrics

WAIT_SECONDS = 2
QUEUE_DEPTH = Gauge("kedge_queue_depth", "Calls that wait for a worker, in the whole fleet.")


class FleetMetrics:
    def __init__(self, process: Process, survey: Survey) -> None:
        self._store = process.store
        self._pubsub = process.pubsub
        self._survey = survey

    async def handle(self, request: web.Request) -> web.Response:
        with contextlib.suppress(RedisError):
            QUEUE_DEPTH.set(await self._store.ask("XLEN", keys.TICKETS))
        if request.query.get("scope") == "process":
            return await own_metrics(request)
        merged = _Merged(await self._gather(), request[CALLER])
        return web.Response(body=generate_latest(merged), headers={"content-type": metrics.CONTENT_TYPE})

    async def _gather(self) -> dict[str, str]:
        answers: list[Metrics] = []
        with contextlib.suppress(RedisError):
            answers, _ = await self._survey.ask(Scrape, Metrics, WAIT_SECONDS)
        return {note.sender: note.text for note in answers} or {self._pubsub.name: metrics.exposition()}


@dataclass(frozen=True)
class _Merged:
    texts: dict[str, str]  # By process.
    caller: Caller

    def collect(self) -> Iterable[Metric]:
        merged: dict[str, Metric] = {}
        for process, text in sorted(self.texts.items()):
            origin = {"role": process.partition("-")[0], "process": process}
            for family in text_string_to_metric_families(text):
                into = merged.setdefault(family.name, Metric(family.name, family.documentation, family.type))
                for sample in family.samples:
                    if self.caller.admin or sample.labels.get("tenant") == self.caller.tenant:
                        into.add_sample(sample.name, sample.labels | origin, sample.value)
        return merged.values()
