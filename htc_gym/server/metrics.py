"""What the server reports to Prometheus."""

import time
from collections.abc import Iterator
from http import HTTPMethod
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from htc_gym.server.service import Service
from htc_gym.server.store import State


class Metrics(Collector):
    """One server's metrics. No label holds anything that a client chose, so their number is bounded."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self.registry = CollectorRegistry()
        self.requests = Counter(
            "htc_gym_requests", "Requests answered", ["method", "route", "status"], registry=self.registry
        )
        self.seconds = Histogram(
            "htc_gym_request_seconds", "Time until a reply begins", ["method", "route"], registry=self.registry
        )
        self.predictions = Counter("htc_gym_predictions", "Texts labelled by /v1/predict", registry=self.registry)
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        service = self._service
        jobs = service.store.jobs.all()
        documents = GaugeMetricFamily("htc_gym_documents", "Documents of all jobs", labels=["state"])
        for state in get_args(State):
            documents.add_metric([state], sum(job.counts[state] for job in jobs))
        yield documents
        failed = sum(job.failure is not None for job in jobs)
        yield GaugeMetricFamily("htc_gym_failed_jobs", "Jobs that the model could not read", failed)
        yield GaugeMetricFamily("htc_gym_model_version", "The version in use", service.current().version)
        yield GaugeMetricFamily("htc_gym_updating", "1 while an update is under way", service.versions.is_updating)


class CountRequests:
    """The middleware that counts and times the requests."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()
        is_counted = False

        def count(status: int) -> None:
            nonlocal is_counted
            is_counted = True
            method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
            route = scope["route"].path if "route" in scope else "other"
            self._metrics.requests.labels(method, route, status).inc()
            self._metrics.seconds.labels(method, route).observe(time.perf_counter() - started)

        async def counting_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                count(message["status"])
            await send(message)

        try:
            await self._app(scope, receive, counting_send)
        except Exception:
            if scope["type"] == "http" and not is_counted:
                count(500)
            raise
