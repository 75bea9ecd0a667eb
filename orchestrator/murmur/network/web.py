"""The HTTP client for a call that the host makes on its own account: to a model, a peer, GitHub or Tempo."""

import os
import ssl
from typing import Any, TypeVar

import httpx

from murmur.errors import MurError
from murmur.network.hosts import is_loopback

C = TypeVar("C", httpx.Client, httpx.AsyncClient)


def web_client(kind: type[C], url: httpx.URL, **options: Any) -> C:
    """Makes an httpx client with this machine's CA and proxy settings.

    A loopback URL gets no proxy, which would take `localhost` to mean itself.
    """
    try:
        # Loading every CA takes longer than starting a sandbox. A context with none trusts nobody.
        verify = httpx.create_ssl_context() if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        return kind(verify=verify, trust_env=not is_loopback(url.host), **options)
    except OSError as error:
        bundle = os.environ.get("SSL_CERT_FILE")
        raise MurError("E-IO-003", f"cannot load the CA bundle {bundle}: {error}", "check SSL_CERT_FILE") from None
    except (ValueError, ImportError, httpx.InvalidURL):
        hint = "HTTPS_PROXY, HTTP_PROXY and ALL_PROXY must be http:// or https:// URLs"
        raise MurError("E-IO-003", "cannot use this machine's proxy settings", hint) from None
