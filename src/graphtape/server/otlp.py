"""The OTLP/HTTP receiver."""

from starlette.routing import Route

ROUTES: list[Route] = []
