"""The HTTP responses of the sandbox API."""

from starlette.responses import Response

from murmur.errors import MurError
from murmur.sandbox.remote import wire
from murmur.serve.refusals import Refusal

_STATUSES = {"E-API-001": 422, "E-CAP-001": 422, "E-API-005": 403, "E-API-006": 404, "E-API-007": 429}
_CODES = {401: "E-API-005", 403: "E-API-005", 429: "E-API-007", 503: "E-API-007"}


def answer(body: wire.Body, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(body.encode(), status, headers, "application/json")


def refusal(error: MurError | Refusal) -> Response:
    """The answer to a request that is not taken. A sandbox's own failure is a conflict with its state."""
    if isinstance(error, MurError):
        return answer(wire.Refused(error=wire.Failure.of(error)), _STATUSES.get(error.code, 409))
    headers = {} if error.retry_after is None else {"Retry-After": str(error.retry_after)}
    headers |= {"WWW-Authenticate": "Bearer"} if error.http_status == 401 else {}
    failure = wire.Failure(code=_CODES.get(error.http_status, "E-API-001"), message=str(error))
    return answer(wire.Refused(error=failure), error.http_status, headers)
