"""A span for each call, in the caller's W3C trace, sent to an OpenTelemetry collector."""

from __future__ import annotations

import os
import time

from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from .journal import OK, Entry


class Tracing:
    """OpenTelemetry's own variables set the rest, such as OTEL_TRACES_SAMPLER. It sends what is left at exit."""

    def __init__(self, endpoint: str) -> None:
        os.environ.setdefault("OTEL_SERVICE_NAME", "graphkiln")
        provider = TracerProvider(resource=Resource.create())
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint)))
        self._tracer, self._propagator = provider.get_tracer("graphkiln"), TraceContextTextMapPropagator()

    def observe(self, entry: Entry) -> None:
        """The span is made afterwards, so that a session's reply does not wait for it."""
        ended = time.time_ns()
        attributes = {
            "rpc.system": "grpc",
            "rpc.method": entry.method,
            "graphkiln.request_id": entry.request_id,
            "graphkiln.model": entry.model,
            "graphkiln.reason": entry.reason,
        }
        parent = self._propagator.extract({"traceparent": entry.traceparent})
        started = ended - int(entry.seconds * 1e9)
        span = self._tracer.start_span(entry.method, parent, SpanKind.SERVER, attributes, start_time=started)
        if entry.reason != OK:
            span.set_status(StatusCode.ERROR, entry.message)
        span.end(ended)
