"""LlamaIndex's open spans, here named calls. Only those that become a span of ours are kept."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from graphtape.adapters.work import Attachment, Work
from graphtape.record.context import current_scope
from graphtape.record.recorder import OpenSpan

Arguments = Mapping[str, Any]

attachment = Attachment()
open_calls: dict[str | None, "Call"] = {}
"""By LlamaIndex's span id."""
calls_by_span: dict[OpenSpan, "Call"] = {}


class Call:
    def __init__(self, work: Work) -> None:
        self.work = work
        self.id = ""
        self.instance: object = None
        self.streaming = False
        """Whether it goes on after its method has returned."""

    def returned(self, result: Any) -> None:
        raise NotImplementedError

    def raised(self, error: BaseException) -> None:
        self.work.raised(error)


def call_here() -> Call | None:
    """The innermost one, unless another span has begun inside it."""
    scope = current_scope.get()
    return None if scope is None else calls_by_span.get(scope.span)


def named(arguments: Arguments) -> dict[str, Any]:
    """With those of `**kwargs` among the rest."""
    given = dict(arguments)
    more = given.pop("kwargs", {})
    return {**given, **more}


@lru_cache(maxsize=1024)
def ancestry(cls: type) -> frozenset[str]:
    """Classes are known by name, as workflows are also installed without the rest of LlamaIndex."""
    own = (base for base in cls.__mro__ if base.__module__.startswith(("llama_index", "workflows")))
    return frozenset(base.__name__ for base in own)


def is_a(value: object, class_name: str) -> bool:
    cls: type = type(value)
    return class_name in ancestry(cls)
