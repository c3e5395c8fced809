"""A run's graphs in the terms in which they are added up over many runs."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from graphtape.analysis.measures import short_name
from graphtape.analysis.view.index import Index
from graphtape.analysis.view.traffic import declared_traffic, seen_traffic
from graphtape.model.span import Span

Edge = tuple[str, str, str]
"""The path of the graph, then the source's and the target's name."""


def traffic_of(spans: list[Span], paths: dict[str | None, str]) -> Counter[Edge]:
    holders = {span.parent_id for span in spans if span.kind == "node"}
    traffic: Counter[Edge] = Counter()
    if not holders:
        return traffic
    index = Index(spans)
    for call in (span for span in spans if span.id in holders):
        if topology := topology_of(call):
            crossings = declared_traffic(call, topology, index.steps_of.get(call.id, []))
        else:
            nodes = [span for span in index.children[call.id] if span.kind == "node"]
            crossings = seen_traffic(call, nodes)
        path = paths[call.id]
        traffic.update((path, short_name(c.source), short_name(c.target)) for c in crossings)
    return traffic


def topologies_of(spans: list[Span], paths: dict[str | None, str]) -> Iterator[tuple[str, Any]]:
    return ((paths[span.id], topology) for span in spans if (topology := topology_of(span)))


def topology_of(span: Span) -> dict[str, Any] | None:
    """The functional API declares nodes but no edges, and so is drawn as it was seen."""
    topology = span.get("topology")
    return topology if isinstance(topology, dict) and topology.get("edges") else None
