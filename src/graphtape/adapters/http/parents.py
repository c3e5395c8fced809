"""Finds the span that a request belongs under."""

from collections.abc import Callable

from graphtape.record.context import Scope, current_scope, framework_span, parent_for
from graphtape.record.recorder import OpenSpan


class ModelScope(Scope):
    """The body of a model call."""

    __slots__ = ()


streaming_models: list[Callable[[], OpenSpan | None]] = []
"""Each adapter adds a function that gives the model call on the stack. A stream takes turns with
its reader in one context, and a scope around each of its steps would cost time for each token."""


response_bodies: dict[OpenSpan | None, list[object]] = {}
"""For each open model call whose adapter wants them, the responses that it has had."""


def model_here() -> OpenSpan | None:
    """The model call whose body is running, unless something else has begun inside it."""
    scope = current_scope.get()
    models = [span for find in streaming_models if (span := find())]
    if isinstance(scope, ModelScope):
        models.append(scope.span)
    model = max(models, key=lambda span: span.started, default=None)
    parent = parent_for(framework_span())
    return model if model and (parent is None or model.started >= parent.started) else None


def span_here() -> OpenSpan | None:
    return model_here() or parent_for(framework_span())
