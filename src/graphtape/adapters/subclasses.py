"""Visits every subclass of a class, also those that are defined later."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

from graphtape.record.patches import Patches


def each_subclass(patches: Patches, base: Any, visit: Callable[[type], object]) -> None:
    def hook(earlier: Any) -> Any:
        def init_subclass(cls: type, /, **kwargs: Any) -> None:
            if earlier is None:
                super(base, cls).__init_subclass__(**kwargs)
            else:
                earlier.__get__(None, cls)(**kwargs)
            visit(cls)

        return classmethod(init_subclass)

    if patches.put(base, "__init_subclass__", hook):
        classes: list[type] = [base]
        for cls in classes:
            visit(cls)
            classes += cls.__subclasses__()


def methods_of(cls: type, wanted: Callable[[str], bool]) -> Iterator[tuple[type, str, Any]]:
    """Each with the class that defines it, which may be a mixin."""
    for base in cls.__mro__:
        for name, method in list(vars(base).items()):
            if wanted(name) and inspect.isfunction(method):
                yield base, name, method
