"""Watches vector stores search, which fires no callback and mostly throws the scores away.

The wrappers only look. They ask the store nothing more, and leave its documents as they are.
"""

import inspect
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from langchain_core.vectorstores.base import VectorStore

from graphtape.adapters.langchain.searches import Search, current_search
from graphtape.adapters.subclasses import each_subclass, methods_of
from graphtape.record.guard import guarded
from graphtape.record.patches import Patches

Method = Callable[..., Any]

_SEARCHES = (
    "similarity_search",
    "asimilarity_search",
    "max_marginal_relevance_search",
    "amax_marginal_relevance_search",
    # InMemoryVectorStore's diverse search gets its scores here.
    "_similarity_search_with_score",
)


def is_search(name: str) -> bool:
    return name.startswith(_SEARCHES)


def observe_stores(patches: Patches) -> None:
    # Stores are mostly imported, or defined, after recording has begun.
    each_subclass(patches, VectorStore, partial(_observe_class, patches))


@guarded
def _observe_class(patches: Patches, cls: type) -> None:
    for base, name, method in methods_of(cls, is_search):
        if inspect.iscoroutinefunction(method):
            patches.wrap(base, name, partial(_async_search, name))
        elif not inspect.isgeneratorfunction(method):
            patches.wrap(base, name, partial(_search, name))
    # Chroma's search by vector, and so its diverse search, drops the scores in this function.
    module = sys.modules.get(cls.__module__)
    if cls.__name__ == "Chroma" and hasattr(module, "_results_to_docs_and_scores"):
        patches.wrap(module, "_results_to_docs_and_scores", _scored)


def _search(name: str, original: Method) -> Method:
    def search(self: object, *args: Any, **kwargs: Any) -> Any:
        if (outer := current_search.get()) is not None:
            return outer.overhear(self, name, original(self, *args, **kwargs))
        with Search(self, name, args, kwargs) as observed:
            observed.result = original(self, *args, **kwargs)
            return observed.result

    return search


def _async_search(name: str, original: Method) -> Method:
    async def search(self: object, *args: Any, **kwargs: Any) -> Any:
        if (outer := current_search.get()) is not None:
            return outer.overhear(self, name, await original(self, *args, **kwargs))
        with Search(self, name, args, kwargs) as observed:
            observed.result = await original(self, *args, **kwargs)
            return observed.result

    return search


def _scored(original: Method) -> Method:
    def scored(*args: Any, **kwargs: Any) -> Any:
        result, outer = original(*args, **kwargs), current_search.get()
        return result if outer is None else outer.overhear(outer.store, "", result)

    return scored
