"""The team store, on ClickHouse. docs/operations.md explains its design."""
