"""Tracing settings. `otel` reads the `OTEL_*` variables in the same way for client, operator and worker."""
