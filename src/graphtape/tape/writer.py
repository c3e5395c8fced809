"""Appends events to this process's tape. An event is with the operating system on return."""

import _thread
import ctypes
import errno
import os
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from io import FileIO
from pathlib import Path

from graphtape.tape.files import ERASED_SUFFIX, TapeName, make_directory, open_private, try_lock
from graphtape.tape.frames import HEADER

FULL_AT = 32 * 2**20
"""Bytes after which the next run starts a new tape, so that the old one can be removed."""
_SESSIONS_REMEMBERED = 1024
_DIGESTS_PER_SESSION = 200_000
_HOLDS_GIL_UP_TO = 2**16

# `os.write` releases the GIL, and in a fan-out taking it back costs several times the write.
# With no other thread it is the quicker of the two.
# A mapped file would avoid that too, but turns a full disk into SIGBUS.
_write_holding_gil = ctypes.PyDLL(None).write if os.name == "posix" else None
# `os.write` from its own module, where a watcher of blocking calls leaves it alone: see off_loop.
_write = __import__(os.name, globals()).write


class TapeWriter:
    """Raises OSError when the directory can't be written to."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.id = f"{os.getpid()}-{os.urandom(6).hex()}"
        self._name = TapeName(self.id, 0)
        self._descriptor = self._inode = -1
        self._written: Callable[[str], set[bytes]]
        make_directory(directory)
        with self._create() as first:
            self._descriptor = os.dup(first.fileno())
        self._start_afresh()

    def append(self, data: bytes) -> None:
        """One `write` to a file opened for appending, so threads never interleave."""
        size = len(data)
        if _write_holding_gil is not None and size <= _HOLDS_GIL_UP_TO and _thread._count():
            done = max(_write_holding_gil(self._descriptor, data, size), 0)
        else:
            done = _write(self._descriptor, data)
        while done < size:
            done += _write(self._descriptor, memoryview(data)[done:])

    def written_in(self, session: str) -> set[bytes]:
        """The digests that `session` need not write again."""
        written = self._written(session)
        if len(written) > _DIGESTS_PER_SESSION:
            written.clear()
        return written

    def prepare_for_run(self) -> None:
        now = os.fstat(self._descriptor)
        if now.st_ino != self._inode:
            raise OSError(errno.EBADF, "the program closed the tape")
        if now.st_nlink == 0:
            raise OSError(errno.ENOENT, "the tape was deleted")
        if now.st_size > FULL_AT or os.access(self._erased_mark, os.F_OK):
            # Threads may be writing: dup2 swaps the file under the one descriptor atomically.
            with self._create() as following:
                os.dup2(following.fileno(), self._descriptor, inheritable=False)
            self._start_afresh()

    def sync(self) -> None:
        os.fsync(self._descriptor)

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        # The program may have closed the descriptor, and have a file of its own under that number.
        with suppress(OSError):
            if os.fstat(descriptor).st_ino == self._inode:
                os.close(descriptor)

    def __del__(self) -> None:
        self.close()

    def _create(self) -> FileIO:
        self._name = self._name.next()
        file = FileIO(self._name.path(self.directory), "ab", opener=open_private)
        try:
            # Readers leave an empty tape alone, so none can take it for a dead one before this.
            try_lock(file.fileno())
            file.write(HEADER)
        except OSError:
            file.close()
            raise
        return file

    def _start_afresh(self) -> None:
        self._inode = os.fstat(self._descriptor).st_ino
        self._erased_mark = str(self._name.path(self.directory).with_suffix(ERASED_SUFFIX))
        self._written = lru_cache(maxsize=_SESSIONS_REMEMBERED)(lambda session: set())
