"""Finds the span that new work belongs under, when scopes and a framework's spans are mixed."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple

from graphtape.record.presence import Presence
from graphtape.record.recorder import OpenSpan


class Scope(NamedTuple):
    span: OpenSpan
    inside: OpenSpan | None
    """The framework's innermost span when the scope was entered."""


class UserScope(Scope):
    """An `agent()` or `span()`, which unlike an adapter's scope may be held by a generator."""

    presence: Presence
    outer: Scope | None


current_scope: ContextVar[Scope | None] = ContextVar("graphtape_scope", default=None)

framework_spans: list[Callable[[], OpenSpan | None]] = []
"""Each adapter adds a function that gives its innermost span in this context."""


def framework_span() -> OpenSpan | None:
    """The latest to begin. A plain loop, as every model call comes through here."""
    latest = None
    for find in framework_spans:
        span = find()
        if span is not None and (latest is None or span.started > latest.started):
            latest = span
    return latest


def parent_for(framework_parent: OpenSpan | None) -> OpenSpan | None:
    """The scope wins if it was entered inside the framework's span, and loses if around it."""
    scope = current_scope.get()
    while type(scope) is UserScope and not scope.presence.applies():
        scope = scope.outer
    if scope is not None and (framework_parent is None or scope.inside is framework_parent):
        return scope.span
    return framework_parent
