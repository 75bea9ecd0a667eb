"""The errors of JSON-RPC and of A2A."""

from enum import IntEnum


class Code(IntEnum):
    """The error codes of JSON-RPC, and those that A2A adds."""

    PARSE = -32700
    REQUEST = -32600
    METHOD = -32601
    PARAMS = -32602
    INTERNAL = -32603
    NO_TASK = -32001
    NOT_CANCELABLE = -32002
    NO_PUSH = -32003
    UNSUPPORTED = -32004
    CONTENT_TYPE = -32005
    VERSION = -32009


# The names of A2A's own errors, which 1.0 gives beside their codes.
REASONS = {
    Code.NO_TASK: "TASK_NOT_FOUND",
    Code.NOT_CANCELABLE: "TASK_NOT_CANCELABLE",
    Code.NO_PUSH: "PUSH_NOTIFICATION_NOT_SUPPORTED",
    Code.UNSUPPORTED: "UNSUPPORTED_OPERATION",
    Code.CONTENT_TYPE: "CONTENT_TYPE_NOT_SUPPORTED",
    Code.VERSION: "VERSION_NOT_SUPPORTED",
}


class RpcError(Exception):
    """An error to send to the caller as a JSON-RPC error.

    Its HTTP status is 200, unless the request was refused before it was parsed, or the server cannot take it now.
    """

    def __init__(self, code: Code, message: str, http_status: int = 200) -> None:
        super().__init__(message)
        self.code = code
        self.http_status = http_status
