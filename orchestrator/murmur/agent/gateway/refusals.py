"""The gateway's own answer to a request that it does not pass on."""

from http import HTTPStatus

from murmur.drivers.api import Json

_ERROR_TYPES = {
    HTTPStatus.UNAUTHORIZED: "authentication_error",
    HTTPStatus.NOT_FOUND: "not_found_error",
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: "request_too_large",
    HTTPStatus.BAD_GATEWAY: "api_error",
}


class RefusedError(Exception):
    """A request is not passed on. The text is for the agent and for the trace."""

    def __init__(self, reason: str, status: HTTPStatus = HTTPStatus.BAD_REQUEST) -> None:
        super().__init__(reason)
        self.status = status

    @property
    def body(self) -> Json:
        """The error in a form that the clients of both Anthropic and OpenAI read."""
        kind = _ERROR_TYPES.get(self.status, "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": f"murmur: {self}", "param": None, "code": None}}
