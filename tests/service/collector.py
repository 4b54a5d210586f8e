"""An OTLP receiver on loopback, for gRPC and for HTTP."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import grpc
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def attributes(message: Any) -> dict[str, Any]:
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in message.attributes}


@dataclass(frozen=True)
class Span:
    service: str
    name: str
    trace: str
    id: str
    parent: str
    attributes: dict[str, Any]


class Collector:
    """Serves while it is entered as a context. `env` points a process at it."""

    def __init__(self, protocol: str = "http/protobuf") -> None:
        self._protocol = protocol
        self.received: dict[str, list[bytes]] = {"traces": [], "metrics": []}

    def __enter__(self) -> "Collector":
        port = self._serve_grpc() if self._protocol == "grpc" else self._serve_http()
        self.env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": self._protocol,
            "OTEL_BSP_SCHEDULE_DELAY": "100",
            "OTEL_METRIC_EXPORT_INTERVAL": "200",
        }
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    @property
    def spans(self) -> list[Span]:
        return [
            Span(
                attributes(source.resource)["service.name"],
                span.name,
                span.trace_id.hex(),
                span.span_id.hex(),
                span.parent_span_id.hex(),
                attributes(span),
            )
            for body in self.received["traces"]
            for source in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in source.scope_spans
            for span in scope.spans
        ]

    def points(self, name: str) -> list[Any]:
        """The data points of a metric's latest export."""
        for body in reversed(self.received["metrics"]):
            for source in ExportMetricsServiceRequest.FromString(body).resource_metrics:
                for metric in (metric for scope in source.scope_metrics for metric in scope.metrics):
                    if metric.name == name:
                        return list(getattr(metric, metric.WhichOneof("data")).data_points)
        return []

    def total(self, name: str, having: str | None = None) -> float | None:
        """A metric's value or sum, over the points with an attribute that is `having`."""
        points = [point for point in self.points(name) if having in (None, *attributes(point).values())]
        values = [point.sum if hasattr(point, "sum") else point.as_int or point.as_double for point in points]
        return sum(values) if values else None

    def _serve_grpc(self) -> int:
        server = grpc.server(ThreadPoolExecutor(2))
        for signal, service in (
            ("traces", "trace.v1.TraceService"),
            ("metrics", "metrics.v1.MetricsService"),
        ):

            def export(body: bytes, _: object, signal: str = signal) -> bytes:
                self.received[signal].append(body)
                return b""

            methods = {"Export": grpc.unary_unary_rpc_method_handler(export)}
            handler = grpc.method_handlers_generic_handler(
                f"opentelemetry.proto.collector.{service}", methods
            )
            server.add_generic_rpc_handlers([handler])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        self._stop = lambda: server.stop(None).wait()
        return port

    def _serve_http(self) -> int:
        received = self.received

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                body = self.rfile.read(int(self.headers["Content-Length"]))
                received[self.path.removeprefix("/v1/")].append(body)
                self.send_response(200)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_: object) -> None:
                """`Collector.received` is the log."""

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self._stop = lambda: (server.shutdown(), server.server_close())
        return server.server_port
