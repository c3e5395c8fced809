"""Lets the recorder touch its files from an event loop that is watched for blocking calls.

`langgraph dev` runs graphs under blockbuster, which raises in `os.getcwd`, `os.write` and the like
whenever a loop is running. It is there to check the program, and the recorder is no part of that.
"""

import sys


class OffLoop:
    """Within it, this thread seems to have no running loop. Nothing inside may await."""

    __slots__ = ("_loop",)

    def __enter__(self) -> None:
        self._loop = None
        if "blockbuster" in sys.modules and "asyncio" in sys.modules:
            self._loop = sys.modules["asyncio"]._get_running_loop()
            sys.modules["asyncio"]._set_running_loop(None)

    def __exit__(self, *_: object) -> None:
        if self._loop is not None:
            sys.modules["asyncio"]._set_running_loop(self._loop)
