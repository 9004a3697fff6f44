"""The dashboard, the OTLP receiver and Prometheus metrics."""
