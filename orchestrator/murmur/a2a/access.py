"""Who may call a capsule."""

import hmac
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from murmur.a2a.errors import Code, RpcError
from murmur.errors import MurError
from murmur.manifest.variables import TOKEN_VARIABLE
from murmur.network.hosts import is_loopback, normalize_host, split_authority
from murmur.tasks.task import OWNER

TOKEN_FORM = re.compile("[!-~]*")


def token_from_environment() -> str | None:
    """Returns the bearer token that the environment sets, if any. Raises MurError if it is malformed."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not TOKEN_FORM.fullmatch(token):
        raise MurError("E-A2A-001", f"{TOKEN_VARIABLE} holds a space or a character that is not ASCII", "set it again")
    return token or None


@dataclass
class Access:
    """Authenticates the callers of an A2A port.

    `tokens` maps each caller's name to its bearer token. If it is None, any program on this machine counts as the
    owner.
    """

    tokens: Mapping[str, str] | None = field(default=None, repr=False)

    @classmethod
    def from_environment(cls) -> "Access":
        token = token_from_environment()
        return cls({OWNER: token} if token else None)

    def check_source(self, headers: Mapping[str, str]) -> None:
        """Raises RpcError for a request that a web page may have sent.

        A browser sends Origin with a POST. A page whose name was rebound to loopback still has that name in Host.
        """
        if "origin" in headers:
            raise RpcError(Code.REQUEST, "requests from web pages are refused", 403)
        try:
            host = normalize_host(split_authority(headers.get("host", ""))[0])
        except ValueError:
            raise RpcError(Code.REQUEST, "the Host header is not a host", 400) from None
        if self.tokens is None and not is_loopback(host):
            raise RpcError(Code.REQUEST, "the Host header must be localhost or a loopback address", 403)

    def identify(self, headers: Mapping[str, str]) -> str:
        """Returns the caller's name. Raises RpcError if its token is missing or wrong."""
        if self.tokens is None:
            return OWNER
        scheme, _, offered = headers.get("authorization", "").partition(" ")
        for caller, token in self.tokens.items():
            if token and scheme.lower() == "bearer" and hmac.compare_digest(offered.strip().encode(), token.encode()):
                return caller
        raise RpcError(Code.REQUEST, "the bearer token is missing or wrong", 401)
