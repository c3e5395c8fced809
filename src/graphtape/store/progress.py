"""How long jobs say where they are: a log record, which the command line draws as a bar."""

import logging

logger = logging.getLogger("graphtape.progress")


def report(job: str, done: int, total: int) -> None:
    """The last report of a job has `done == total`."""
    logger.debug("%s: %d of %d", job, done, total)
