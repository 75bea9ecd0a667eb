"""Why a server turns a call away."""

from murmur.a2a.errors import Code, RpcError


class Refusal(RpcError):  # noqa: N818
    """A call that is not taken. Its text is for the caller, and `retry_after` says in how many seconds it may pass."""

    def __init__(self, http_status: int, message: str, retry_after: int | None = None) -> None:
        super().__init__(Code.INTERNAL if http_status >= 500 else Code.REQUEST, message, http_status)
        self.retry_after = retry_after


def database_unavailable() -> Refusal:
    return Refusal(503, "the server cannot reach its database; send it again shortly", 1)
