"""The sandbox API as a FastAPI app, and its OpenAPI document. `python -m` with this module prints that."""

import json
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from murmur.errors import MurError
from murmur.sandbox.arguments import bad_argument
from murmur.serve.refusals import Refusal
from murmur.serve.sandboxes.responses import refusal
from murmur.serve.sandboxes.routes import router
from murmur.text import shorten

_DESCRIPTION = """The Python API of mur, as `mur serve --sandboxes` offers it.

Start a sandbox, make calls in it, and remove it. No request waits for more than 20 seconds: a call runs on by itself, \
and is asked about again. Streams go in pieces, each with its offset, so that any request may be sent twice.

Folders travel as records. A record is a tag of one byte, a length of four bytes in network order, and that many bytes \
of fields, joined by NUL. The tags are D (a folder: name, mode in octal), F (a file: name, mode), B (the file's next \
bytes, at most 256 KiB), L (a link: name, target) and S (skipped: name). A name is from the call's path, whose own \
name is empty. For `fill` and `changes`, names begin with `workspace`, a file's mode is followed by a space and its \
time in nanoseconds, and there are also R (removed: name) and E (unreadable: name, errno's symbol)."""


def make_app() -> FastAPI:
    """Its requests must have come through an `AdmissionMiddleware`."""
    app = FastAPI(
        title="mur sandboxes",
        version="1",
        description=_DESCRIPTION,
        openapi_url=None,
        redirect_slashes=False,
        separate_input_output_schemas=False,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys((MurError, Refusal, RequestValidationError, HTTPException), _refuse),
    )
    app.include_router(router)
    return app


def openapi_document(app: FastAPI) -> str:
    document: dict[str, Any] = app.openapi()
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return json.dumps(document | {"security": [{"token": []}]}, indent=2) + "\n"


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        return refusal(bad_argument(shorten(".".join(map(str, first["loc"])), 200), shorten(first["msg"], 300)))
    if isinstance(error, HTTPException):
        response = refusal(Refusal(error.status_code, error.detail))
        response.headers.update(error.headers or {})
        return response
    assert isinstance(error, MurError | Refusal)
    sandbox = getattr(request.state, "sandbox", None)
    return refusal(sandbox.for_caller(error) if sandbox and isinstance(error, MurError) else error)


if __name__ == "__main__":
    print(openapi_document(make_app()), end="")
