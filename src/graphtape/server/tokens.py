"""The tokens that requests must carry, and what each one opens."""

import os
import secrets
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from graphtape.errors import UsageError
from graphtape.tape.files import make_directory, open_private

FILE_NAME = "token"
_LIMITED = {"GRAPHTAPE_WRITE_TOKEN": "/v1/", "GRAPHTAPE_METRICS_TOKEN": "/metrics"}


class Access(NamedTuple):
    token: str
    """It opens everything."""
    limited: tuple[tuple[str, str], ...] = ()
    """Other tokens, each with the start of the paths that it opens."""
    shared: bool = False
    """Whether other machines are answered, by whatever name they know this one."""


def team_access() -> Access:
    """From variables only: a command line shows in the list of processes."""
    token = os.environ.get("GRAPHTAPE_TOKEN", "").strip()
    if not token:
        raise UsageError(
            "a server needs a token. Set GRAPHTAPE_TOKEN to a long random string, "
            "such as the output of `openssl rand -hex 24`"
        )
    limited = tuple(
        (each.strip(), paths)
        for variable, paths in _LIMITED.items()
        for each in os.environ.get(variable, "").split(",")
        if each.strip()
    )
    tokens = [token, *(each for each, _ in limited)]
    if not all(each.isascii() and each.isprintable() for each in tokens):
        raise UsageError("a token must be printable ASCII, or no client could send it")
    if token in tokens[1:]:
        raise UsageError(f"{' and '.join(_LIMITED)} must differ from GRAPHTAPE_TOKEN")
    return Access(token, limited, shared=True)


def token_for(directory: Path) -> str:
    """GRAPHTAPE_TOKEN, or else the store's own, kept so that open tabs outlive restarts."""
    given = os.environ.get("GRAPHTAPE_TOKEN", "").strip()
    # Beside a URL it is the team server's, and every port of this machine would get the cookie.
    if given and not os.environ.get("GRAPHTAPE_URL"):
        return given
    path = directory / FILE_NAME
    with suppress(OSError, UnicodeError):
        if _is_private(path) and (kept := path.read_text("ascii").strip()):
            return kept
    token = secrets.token_hex(24)
    # Where it can't be kept, it serves for this process alone.
    with suppress(OSError):
        make_directory(directory)
        path.unlink(missing_ok=True)
        with open(path, "x", opener=open_private) as file:
            file.write(token + "\n")
    return token


def _is_private(path: Path) -> bool:
    """A token that others could read, or that came with a cloned repository, is no secret."""
    if os.name != "posix":
        return True
    status = path.lstat()
    return status.st_uid == os.getuid() and not status.st_mode & 0o077
