"""Prometheus metrics, over HTTP."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from graphkiln.errors import InvalidArguments, Unavailable

from ..runtime.registry import Registry
from .journal import Entry
from .security import host_and_port

BUCKETS = [step * 10.0**power for power in range(-4, 2) for step in (1, 2.5, 5)]
COUNTS = {
    "compiles": "Graphs that code was generated for.",
    "disk_loads": "Executables read from the disk cache.",
    "uploaded_bytes": "Bytes received through Upload.",
    "batched_calls": "Executions that ran in a batch with others.",
    "stalled_sessions": "Sessions that were closed for leaving a reply unread.",
    "model_loads": "Versions of named models that were loaded.",
    "model_load_failures": "Changes to named models that could not be loaded.",
}
# By name: what each means, and how to read it.
Gauges = Mapping[str, tuple[str, Callable[[], float]]]


class Metrics(Collector):
    """A call pays for one observation. Everything else is read when Prometheus asks."""

    def __init__(self, address: str, registry: Registry, gauges: Gauges) -> None:
        self._registry, self._gauges = registry, gauges
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        labels = ["method", "model", "reason"]
        seconds = prometheus.Histogram("graphkiln_call_seconds", "Calls that have ended.", labels, buckets=BUCKETS)
        self._seconds = functools.cache(seconds.labels)
        prometheus.REGISTRY.register(self)
        if address.startswith("unix:"):
            raise InvalidArguments("--metrics-listen must be HOST:PORT")
        host, port = host_and_port(address)
        try:
            server, _ = prometheus.start_http_server(port, host)
        except OSError as error:
            raise Unavailable(f"cannot listen on {address}: {error.strerror}") from None
        self.address = f"{address.rpartition(':')[0]}:{server.server_port}"

    def observe(self, entry: Entry) -> None:
        self._seconds(entry.method, entry.model, entry.reason).observe(entry.seconds)

    def collect(self) -> Iterator[Metric]:
        for name, count in (dict.fromkeys(COUNTS, 0) | dict(self._registry.counts)).items():
            yield CounterMetricFamily(f"graphkiln_{name}", COUNTS.get(name, name.replace("_", " ")), count)
        for name, (meaning, read) in self._gauges.items():
            yield GaugeMetricFamily(f"graphkiln_{name}", meaning, read())
        models = InfoMetricFamily("graphkiln_model", "The named models that are being served.")
        for model in list(self._registry.catalog.models.values()):
            models.add_metric([], {"model": model.name, "version": model.version})
        yield models
