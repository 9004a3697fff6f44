"""The `otlp` settings. OpenTelemetry's own variables say how to send, but never that we should."""

import os

import msgspec

from turnmeter import settings


class Options(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    endpoint: str | None = None  # where spans go as they happen
    record_traces: bool = False  # keep the application's trace ids, for a later `export`; an endpoint implies it
    service_name: str | None = None


def configured() -> Options:
    saved, variable = settings.section("otlp", Options, Options()), os.environ.get
    record_traces = variable("TURNMETER_OTLP_RECORD_TRACES", str(saved.record_traces))
    return Options(
        endpoint=variable("TURNMETER_OTLP_ENDPOINT", saved.endpoint),
        record_traces=record_traces.strip().lower() in ("1", "true", "yes", "on"),
        service_name=saved.service_name,
    )


def resource(options: Options) -> dict[str, object]:
    given = _pairs("OTEL_RESOURCE_ATTRIBUTES")
    service = options.service_name or os.environ.get("OTEL_SERVICE_NAME") or given.get("service.name")
    return {**given, "service.name": service or "turnmeter"}


def headers() -> dict[str, str]:
    """Not from OTEL_EXPORTER_OTLP_HEADERS, whose credentials may be meant for another host."""
    return _pairs("TURNMETER_OTLP_HEADERS")


def _pairs(variable: str) -> dict[str, str]:
    from urllib.parse import unquote

    pairs = (pair.partition("=") for pair in os.environ.get(variable, "").split(","))
    return {key.strip(): unquote(value).strip() for key, equals, value in pairs if equals}
