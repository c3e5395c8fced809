"""Jobs that are killed, or run out of room, at any point; and many jobs at once."""

import os
import sys

import pytest

from support.disks import on_small_disk
from support.processes import run

MISHAPS = [sys.executable, "-m", "support.mishaps"]


def passes(command):
    done = run(command)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def test_a_deletion_that_stops_after_its_commit_is_finished_by_the_next_command():
    assert "delete killed {-9: 6}" in passes([*MISHAPS, "killed", "6", "delete"])


@pytest.mark.slow
@pytest.mark.parametrize("mishap", ["killed", "torn", "limited"])
def test_no_job_loses_or_doubles_anything(mishap):
    passes([*MISHAPS, mishap, os.environ.get("MISHAPS", "5")])


@pytest.mark.slow
def test_on_a_full_disk():
    passes([*on_small_disk("size=8m"), *MISHAPS, "full", os.environ.get("MISHAPS", "5")])


@pytest.mark.slow
def test_recorders_ingests_deletions_and_viewers_at_once():
    passes([sys.executable, "-m", "support.crowd", "10"])
