"""Events as OpenTelemetry spans, and back. It loads nothing heavy, and no OpenTelemetry package."""
