"""Small OTLP receivers on loopback, for HTTP and for gRPC."""

import gzip
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def _values(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


@dataclass
class Span:
    raw: object
    resource: dict

    def __post_init__(self):
        raw = self.raw
        self.name, self.failed = raw.name, raw.status.code == raw.status.STATUS_CODE_ERROR
        self.trace, self.id, self.parent = raw.trace_id.hex(), raw.span_id.hex(), raw.parent_span_id.hex()
        self.start, self.end = raw.start_time_unix_nano / 1e9, raw.end_time_unix_nano / 1e9

    @property
    def attributes(self):
        return _values(self.raw.attributes)

    @property
    def events(self):
        return [(each.name, _values(each.attributes)) for each in self.raw.events]

    @property
    def links(self):
        return [each.span_id.hex() for each in self.raw.links]


class Receiver:
    """It first answers with the statuses in `refusals`, and not at all while `answering` is clear."""

    def __init__(self, tls=None):
        self.bodies, self.requests, self.refusals = [], [], []
        self.retry_after, self.answering = "0", threading.Event()
        self.answering.set()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                receiver.requests.append((self.path, self.headers))
                receiver.answering.wait()
                status = receiver.refusals.pop(0) if receiver.refusals else 200
                if status == 200:
                    receiver.bodies.append(
                        gzip.decompress(body) if self.headers["Content-Encoding"] else body
                    )
                self.send_response(status)
                if status != 200:
                    self.send_header("Retry-After", receiver.retry_after)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # a sender that has given up
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
            self.url = f"https://localhost:{self._server.server_port}"
        self.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": self.url, "no_proxy": "127.0.0.1,localhost"}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02]).start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()

    def spans(self):
        return Spans(
            Span(span, resource)
            for body in list(self.bodies)
            for group in ExportTraceServiceRequest.FromString(body).resource_spans
            for resource in [_values(group.resource.attributes)]
            for scope in group.scope_spans
            for span in scope.spans
        )


class GrpcReceiver:
    spans = Receiver.spans

    def __init__(self):
        self.bodies, self.metadata = [], []
        methods = {"Export": grpc.unary_unary_rpc_method_handler(self._export)}
        service = grpc.method_handlers_generic_handler(
            "opentelemetry.proto.collector.trace.v1.TraceService", methods
        )
        self._server = grpc.server(ThreadPoolExecutor(2), [service])
        self.env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
            "no_proxy": "127.0.0.1",
        }

    def _export(self, body, context):
        self.bodies.append(body)
        self.metadata.append(dict(context.invocation_metadata()))
        return b""

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop(0).wait()


class Spans(list):
    def named(self, name):
        return sorted((each for each in self if each.name == name), key=lambda each: each.start)

    def below(self, span):
        return sorted((each for each in self if each.parent == span.id), key=lambda each: each.start)

    def tops(self):
        """The parents that no span here has as its id. An unbroken trace has one."""
        ids = {each.id for each in self}
        assert len(ids) == len(self), "an id was used twice"
        return [each.parent for each in self if each.parent not in ids]
