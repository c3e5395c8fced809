"""Finds the span that new work belongs under, when scopes and a framework's spans are mixed."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple

from graphtape.record.presence import Held, Presence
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
held_scopes: Held[UserScope] = Held()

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


def scope_here() -> Scope | None:
    scope = current_scope.get()
    while type(scope) is UserScope and not scope.presence.applies():
        scope = scope.outer
    if held_scopes.by_generator:
        held = held_scopes.later_than(scope.presence if type(scope) is UserScope else None)
        if held is not None and (scope is None or held.span.started >= scope.span.started):
            return held
    return scope


def parent_for(framework_parent: OpenSpan | None) -> OpenSpan | None:
    """The scope wins if it was entered inside the framework's span, and loses if around it."""
    scope = scope_here()
    if scope is not None and (framework_parent is None or scope.inside is framework_parent):
        return scope.span
    return framework_parent
