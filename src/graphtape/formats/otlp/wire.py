"""A span as OTLP carries it, whichever encoding it came in."""

from typing import Any, NamedTuple

from msgspec import Struct

from graphtape.tape.constant import Constant

Attributes = dict[str, Any]

OK, ERROR = 1, 2
"""Status codes."""
INTERNAL, SERVER, CLIENT, CONSUMER = 1, 2, 3, 5
"""Kinds of span."""
REMOTE_PARENT = 0x200
"""A bit of `flags`."""


class Happening(NamedTuple):
    """OTLP calls it an event."""

    name: str
    at_ns: int
    attributes: Attributes


class WireSpan(Struct, gc=False):
    trace_id: str
    span_id: str
    parent_id: str
    """These three are in lower-case hex, and not yet checked."""
    name: str
    kind: int
    flags: int
    start_ns: int
    end_ns: int
    attributes: Attributes
    happenings: list[Happening]
    status_code: int
    status_message: str
    resource: Constant
    """Holds attributes, which many spans share and which are encoded once."""


def resource_of(attributes: Attributes, scope_name: str, scope_version: str) -> Constant:
    scope = {"otel.scope.name": scope_name, "otel.scope.version": scope_version}
    return Constant(attributes | {key: text for key, text in scope.items() if text})


def link(trace_id: str, span_id: str, attributes: Attributes) -> Attributes:
    return {"trace_id": trace_id, "span_id": span_id, "attributes": attributes}


def add_rarities(attributes: Attributes, links: list[Attributes], dropped: int) -> Attributes:
    """Fields that events have no place for are kept as attributes."""
    if links:
        attributes["otel.links"] = links
    if dropped:
        attributes["otel.dropped_attributes_count"] = dropped
    return attributes
