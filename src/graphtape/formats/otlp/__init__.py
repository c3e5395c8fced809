"""OpenTelemetry traces, read into events and written from runs."""
