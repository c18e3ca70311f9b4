"""Prometheus metrics. Figures of streams and jobs are read at each scrape, so posts pay nothing for them."""

import functools
from collections import Counter as Tally
from collections.abc import Iterator
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from birchstream_api.http.service import Service
from birchstream_api.replies import State

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)


class Metrics(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        requests = Counter(
            "birchstream_http_requests",
            "Requests answered.",
            ["method", "route", "status"],
            registry=self._registry,
        )
        seconds = Histogram(
            "birchstream_http_request_duration_seconds",
            "Time from a request's headers to the start of its answer.",
            ["method", "route"],
            buckets=_BUCKETS,
            registry=self._registry,
        )
        self._requests = functools.cache(requests.labels)
        self._seconds = functools.cache(seconds.labels)

    def observe(self, method: str, route: str, status: int, seconds: float) -> None:
        """`route` is a template, never a path: clients must not be able to make new series."""
        self._requests(method, route, status).inc()
        self._seconds(method, route).observe(seconds)

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        service = self._service
        streams = service.catalogue.infos()
        for kind, field, text in (
            (CounterMetricFamily, "rows", "Rows accepted."),
            (CounterMetricFamily, "skipped_rows", "Rows skipped for a missing value."),
            (GaugeMetricFamily, "version", "The stream's version."),
            (GaugeMetricFamily, "disk_bytes", "Bytes in the data folder."),
        ):
            family = kind(f"birchstream_stream_{field}", text, labels=["stream"])
            for stream in streams:
                if not stream.damage:
                    family.add_metric([stream.name], getattr(stream, field))
            yield family
        for name, text, value in (
            ("streams", "Streams, damaged ones too.", len(streams)),
            ("damaged_streams", "Streams that cannot be read.", sum(bool(s.damage) for s in streams)),
            ("queued_bytes", "Bytes of rows that wait for the disk.", service.catalogue.queued_bytes),
            ("queries", "Queries being computed.", service.queries.calls),
            ("buffered_bytes", "Bytes of request bodies being handled.", service.bodies.buffered),
        ):
            yield GaugeMetricFamily(f"birchstream_{name}", text, value)
        states = Tally(job.state for job in (service.jobs.all() if service.jobs else ()))
        jobs = GaugeMetricFamily("birchstream_jobs", "Jobs on record.", labels=["state"])
        for state in get_args(State):
            jobs.add_metric([state], states[state])
        yield jobs
