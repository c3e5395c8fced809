"""The commit and branch of a working tree, read from files: a guest starts no program."""

import re
from contextlib import suppress
from pathlib import Path

_COMMIT = re.compile(r"[0-9a-f]{40,64}")


def git_head() -> dict[str, str | bool | None] | None:
    """Of the working directory. Only git itself can tell whether files were changed."""
    with suppress(OSError, ValueError):
        here = Path.cwd()
        for folder in (here, *here.parents):
            if (folder / ".git").exists():
                return _head(folder / ".git")
    return None


def _head(own: Path) -> dict[str, str | bool | None]:
    # In a linked working tree or a submodule, `.git` is a file that names the folder.
    if own.is_file():
        own = own.parent / _read(own).removeprefix("gitdir: ")
    head, branch = _read(own / "HEAD"), "(detached)"
    if head.startswith("ref: "):
        ref = head.removeprefix("ref: ")
        head, branch = (
            _resolve(own / _read(own / "commondir"), ref),
            ref.removeprefix("refs/heads/"),
        )
    commit = head if _COMMIT.fullmatch(head) else None
    # A repository that keeps its refs in a reftable has this in place of the branch.
    return {"commit": commit, "branch": None if branch == ".invalid" else branch, "dirty": None}


def _resolve(shared: Path, ref: str) -> str:
    if loose := _read(shared / ref):
        return loose
    before, found, _ = f"{_read(shared / 'packed-refs')}\n".partition(f" {ref}\n")
    return before.rpartition("\n")[2] if found else ""


def _read(file: Path) -> str:
    return file.read_text("utf-8", "replace").strip() if file.is_file() else ""
