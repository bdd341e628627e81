"""Reads the standard `OTEL_*` variables."""

import re
import ssl
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

if TYPE_CHECKING:
    from opentelemetry.sdk.trace.export import SpanExporter

ENDPOINT_VARIABLES = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")

_HTTP, _GRPC = "http/protobuf", "grpc"
_HEADER_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
# Workers do not have the operator's files, and they get the sampling decision in each trace context.
_NOT_FOR_WORKERS = ("_CERTIFICATE", "_CLIENT_KEY", "_SAMPLER", "_SAMPLER_ARG")


class BadSettings(Exception):
    """A variable has an invalid value. The message never includes a header's value, which may be secret."""


@dataclass(frozen=True)
class Destination:
    url: str
    grpc: bool
    headers: dict[str, str] = field(repr=False)
    timeout: float  # for one batch, with its retries
    authority: str | None

    def exporter(self) -> "SpanExporter":
        """Make an exporter.

        It reads the variables for compression and client certificates from this process.
        """
        if self.grpc:
            from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc

            return grpc.OTLPSpanExporter(self.url, headers=self.headers, timeout=self.timeout)
        import requests
        from opentelemetry.exporter.otlp.proto.http import trace_exporter as http

        # The exporter sets the session's `verify`, which REQUESTS_CA_BUNDLE would override.
        session, authority = requests.Session(), self.authority or ssl.get_default_verify_paths().cafile
        session.request = partial(session.request, verify=authority)  # type: ignore[method-assign]
        return http.OTLPSpanExporter(self.url, headers=self.headers, timeout=self.timeout, session=session)


def destination(env: Mapping[str, str]) -> Destination | None:
    """Where to send spans, or None if tracing is off. Raises `BadSettings`."""

    def setting(name: str) -> str:
        return (
            env.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or env.get(f"OTEL_EXPORTER_OTLP_{name}", "")
        ).strip()

    exporters = [each.strip() for each in (env.get("OTEL_TRACES_EXPORTER") or "otlp").split(",")]
    if (
        not setting("ENDPOINT")
        or env.get("OTEL_SDK_DISABLED", "").lower() == "true"
        or "otlp" not in exporters
    ):
        return None
    if (protocol := setting("PROTOCOL") or _HTTP) not in (_HTTP, _GRPC):
        raise BadSettings(f"OTEL_EXPORTER_OTLP_PROTOCOL must be {_HTTP} or {_GRPC}, not {protocol!r}")
    url, grpc = setting("ENDPOINT"), protocol == _GRPC
    if not (grpc or env.get(ENDPOINT_VARIABLES[0])):
        url = f"{url.rstrip('/')}/v1/traces"
    try:
        parts = urlsplit(f"https://{url}" if grpc and "//" not in url else url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError
    except ValueError:
        raise BadSettings(
            "OTEL_EXPORTER_OTLP_ENDPOINT must be a URL, such as http://collector:4318"
        ) from None
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", timeout := setting("TIMEOUT") or "60000"):
        raise BadSettings(f"OTEL_EXPORTER_OTLP_TIMEOUT must be a number of milliseconds, not {timeout!r}")
    _check_certificates(setting("CERTIFICATE"), setting("CLIENT_CERTIFICATE"), setting("CLIENT_KEY"))
    # The specification has milliseconds and the Python SDK seconds, and nobody means less than 100 ms.
    seconds = float(timeout) / 1000 if float(timeout) >= 100 else float(timeout)
    return Destination(url, grpc, _headers(setting("HEADERS")), seconds, setting("CERTIFICATE") or None)


def _headers(text: str) -> dict[str, str]:
    headers = {}
    for pair in filter(str.strip, text.split(",")):
        name, equals, value = (unquote(each).strip() for each in pair.partition("="))
        if not (equals and _HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
            raise BadSettings("OTEL_EXPORTER_OTLP_HEADERS must be of the form name=value,name=value")
        headers[name.lower()] = value
    return headers


def _check_certificates(authority: str, certificate: str, key: str) -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if authority:
            context.load_verify_locations(authority)
        if certificate:
            context.load_cert_chain(certificate, key or None)
    except OSError as error:
        raise BadSettings(
            f"a certificate or key that OTEL_EXPORTER_OTLP_* names cannot be used: {error}"
        ) from None


@dataclass(frozen=True)
class Tracing:
    """The engine's tracing settings.

    In the two sizes, an attempt with the spans of its stages counts as one.
    """

    destination: Destination
    sampler: Callable[[str, bool | None], bool]
    traced_items: int
    queue_size: int
    batch_size: int
    delay: float
    for_workers: dict[str, str] = field(repr=False)


def tracing(env: Mapping[str, str]) -> Tracing | None:
    if (to := destination(env)) is None:
        return None
    if to.grpc and not find_spec("opentelemetry.exporter.otlp.proto.grpc"):
        raise BadSettings("OTEL_EXPORTER_OTLP_PROTOCOL is grpc, which needs Towline's extra `grpc`")
    return Tracing(
        to,
        _sampler(env),
        _number(env, "TOWLINE_TRACED_ITEMS", 10_000),
        _number(env, "OTEL_BSP_MAX_QUEUE_SIZE", 65_536),
        _number(env, "OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 512),
        _number(env, "OTEL_BSP_SCHEDULE_DELAY", 250) / 1000,
        {name: env[name] for name in env if name.startswith("OTEL_") and not name.endswith(_NOT_FOR_WORKERS)},
    )


def problem(env: Mapping[str, str]) -> str | None:
    """Why tracing is off although it was asked for."""
    try:
        tracing(env)
    except BadSettings as error:
        return f"Tracing is off: {error}"
    return None


def _number(env: Mapping[str, str], name: str, default: int) -> int:
    text = env.get(name, "").strip() or str(default)
    if not (text.isascii() and text.isdecimal() and len(text) < 12 and int(text) > 0):
        raise BadSettings(f"{name} must be a whole number above 0, not {text!r}")
    return int(text)


def _sampler(env: Mapping[str, str]) -> Callable[[str, bool | None], bool]:
    """A function that samples as OpenTelemetry's sampler of that name does.

    It depends only on the trace id and the parent's decision, so a restart does not change it.
    """
    name = env.get("OTEL_TRACES_SAMPLER", "").strip().lower() or "parentbased_always_on"
    kind, argument = name.removeprefix("parentbased_"), env.get("OTEL_TRACES_SAMPLER_ARG") or "1"
    try:
        ratio = float({"always_on": "1", "always_off": "0", "traceidratio": argument}[kind])
        if not 0 <= ratio <= 1:
            raise ValueError
    except KeyError:
        known = "always_on, always_off or traceidratio, with or without parentbased_ in front"
        raise BadSettings(f"OTEL_TRACES_SAMPLER must be {known}, not {name!r}") from None
    except ValueError:
        raise BadSettings(f"OTEL_TRACES_SAMPLER_ARG must be from 0 to 1, not {argument!r}") from None

    def sample(trace_id: str, given: bool | None) -> bool:
        return given if given is not None and kind != name else int(trace_id[16:], 16) < round(ratio * 2**64)

    return sample
