"""This process's settings. Imported at start-up, so it imports only what Python already has."""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from re import Pattern

RECORDING_VARIABLE = "GRAPHTAPE_RECORDING"
"""Set by `graphtape record` to the folder in which it describes the recording."""


class Settings:
    def __init__(self) -> None:
        self.dir: str | None = None
        self.scratch: str | None = None
        """A directory for recordings that are read at once and thrown away, and never shipped."""
        self.environment: str | None = None
        self.url: str | None = None
        self.token: str | None = None
        self.secret_patterns: tuple[str | Pattern[str], ...] = ()
        # These three hold between `instrument()` and `uninstrument()`.
        self.session_id: str | None = None
        self.include_chains: frozenset[str] = frozenset()
        self.capture_content = True
        self._absolute: dict[str, str] = {}

    def directory(self) -> str:
        """Fixed on first use, so that a program that changes directory keeps one store."""
        given = self.scratch or self.dir or os.environ.get("GRAPHTAPE_DIR") or ".graphtape"
        if given not in self._absolute:
            self._absolute[given] = os.path.abspath(os.path.expanduser(given))
        return self._absolute[given]

    def server(self) -> tuple[str, str] | None:
        """The team server's URL and token, if one is named."""
        url = os.environ.get("GRAPHTAPE_URL", "") if self.url is None else self.url
        if self.scratch or not url.strip():
            return None
        token = os.environ.get("GRAPHTAPE_TOKEN", "") if self.token is None else self.token
        return url.strip(), token.strip()


settings = Settings()


def configure(
    dir: str | os.PathLike[str] | None = None,
    environment: str | None = None,
    secret_patterns: "Iterable[str | Pattern[str]] | None" = None,
    url: str | None = None,
    token: str | None = None,
) -> None:
    """Overrides the environment variables for this process. An omitted setting is left as it is.

    `secret_patterns` are regular expressions whose matches are redacted, beside the built-in ones.
    `url` and `token` name a team server to ship to and read from. An empty `url` means none.
    """
    if secret_patterns is not None:
        import re

        patterns = [secret_patterns] if isinstance(secret_patterns, str) else secret_patterns
        settings.secret_patterns = tuple(re.compile(pattern) for pattern in patterns)
    if dir is not None:
        settings.dir = os.path.abspath(os.path.expanduser(dir))
    if environment is not None:
        settings.environment = environment
    if url is not None:
        settings.url = url
    if token is not None:
        settings.token = token


def tell_recording(what: str, detail: str) -> None:
    """Leaves word for `graphtape record`, whose last line says what happened or why nothing did."""
    if folder := os.environ.get(RECORDING_VARIABLE):
        try:
            with open(os.path.join(folder, what), "ab", buffering=0) as file:
                file.write(os.fsencode(detail) + b"\0")
        except OSError:
            # This process outlived the command that was recorded.
            return
