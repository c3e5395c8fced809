"""The framework versions that are supported. Imports none of them."""

import re
from functools import cache
from importlib.metadata import PackageNotFoundError, version

from graphtape.record.guard import warn_once
from graphtape.tape.off_loop import OffLoop

SUPPORTED: dict[str, tuple[tuple[int, ...], tuple[int, ...]]] = {
    "langchain-core": ((1, 4, 7), (2,)),
    "langgraph": ((1, 2), (2,)),
    "llama-index-core": ((0, 14, 26), (1,)),
    "crewai": ((1, 15, 44), (2,)),
    "pydantic-ai-slim": ((2, 85), (3,)),
}
"""The oldest version, and the first one beyond."""


def installed_version(package: str) -> str | None:
    try:
        with OffLoop():
            return version(package)
    except PackageNotFoundError:
        return None


def unsupported(package: str) -> str | None:
    """Says so if the package is installed at a version outside the range."""
    installed = installed_version(package)
    oldest, beyond = SUPPORTED[package]
    if installed is None or oldest <= tuple(map(int, re.findall(r"\d+", installed)[:3])) < beyond:
        return None
    supported = f"{'.'.join(map(str, oldest))} or later, below {beyond[0]}"
    return f"{package} {installed} is outside the supported range ({supported})"


@cache
def check_version(package: str) -> bool:
    """Warns, once, and gives False if the version is not supported."""
    if problem := unsupported(package):
        warn_once(f"version of {package}", f"{problem}; recording goes on, but may be incomplete")
    return problem is None
