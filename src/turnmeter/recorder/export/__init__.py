"""The running program's link to OpenTelemetry."""
