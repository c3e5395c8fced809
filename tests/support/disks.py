"""A real file system that is small, or read-only."""

import os

import pytest

from support.processes import run


def on_small_disk(options):
    """What to put before a command, for which the folder `disk` is then mounted."""
    os.mkdir("disk")
    # A mount namespace of its own takes the mount away with the process.
    mount = f'mount -t tmpfs -o {options} none disk && exec "$@"'
    mounted = ["unshare", "-rm", "sh", "-c", mount, "-"]
    if run(["sh", "-c", 'exec "$@"', "-", *mounted, "true"]).returncode:
        pytest.skip("this system can't mount a small disk")
    return mounted
