"""The web app of `mur topology --port`."""

from collections.abc import Callable

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from murmur.errors import MurError


def page_app(draw: Callable[[], str]) -> Starlette:
    """Returns an ASGI app that serves the page to localhost. Each request calls `draw`, on a worker thread."""

    def get_page(request: Request) -> Response:
        # Another name would be a web page that has pointed its own DNS at this machine.
        if request.headers.get("host", "").partition(":")[0].lower() not in ("localhost", "127.0.0.1"):
            return _response(403, "text/plain", "Ask for localhost.\n")
        try:
            return _response(200, "text/html", draw())
        except MurError as error:
            return _response(502, "text/plain", f"error[{error.code}]: {error.message}\n")

    def not_found(request: Request, error: Exception) -> Response:
        return _response(404, "text/plain", "Not found.\n")

    return Starlette(routes=[Route("/", get_page)], exception_handlers={404: not_found})


def _response(status: int, media_type: str, text: str) -> Response:
    return Response(text.encode(errors="replace"), status, {"x-content-type-options": "nosniff"}, media_type)
