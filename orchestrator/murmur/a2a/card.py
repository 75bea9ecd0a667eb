"""The agent card: what a capsule says of itself."""

import re
from dataclasses import dataclass
from typing import Any

from murmur.manifest.schema import Manifest

CARD_PATH = "/.well-known/agent-card.json"

_BEARER = {"httpAuthSecurityScheme": {"scheme": "bearer"}}


@dataclass(frozen=True)
class Card:
    """A capsule's agent card, from which A2A clients learn its URL, its tools and how to authenticate."""

    manifest: Manifest
    tools: list[str]
    takes_files: bool = False

    def to_json(self, url: str, version: str, *, needs_token: bool) -> dict[str, Any]:
        """Returns the card for a client that asks for this version of A2A, which may be empty.

        The schema of 1.0 allows no other keys. Any other client gets those of 1.0, of 0.3 and of Murmur together.
        """
        card = self._in_1_0(url, needs_token=needs_token)
        if re.match(r"1\.\d", version):
            return card
        grants = self.manifest.capabilities
        card |= {"url": url, "protocolVersion": "0.3.0", "preferredTransport": "JSONRPC"}
        card["capabilities"] |= {
            "tools": self.tools,
            "shell": grants.shell is not None,
            "network": bool(grants.network.allow),
        }
        if needs_token:
            card["securitySchemes"] = {"bearer": {"type": "http", "scheme": "bearer", **_BEARER}}
            card["security"] = [{"bearer": []}]
        return card

    def _in_1_0(self, url: str, *, needs_token: bool) -> dict[str, Any]:
        name = self.manifest.name
        medium = "text and files" if self.takes_files else "text"
        description = f"The capsule {name}, which takes a task as {medium} and answers in {medium}."
        modes = ["text/plain", "*/*"] if self.takes_files else ["text/plain"]
        security = {
            "securitySchemes": {"bearer": _BEARER},
            "securityRequirements": [{"schemes": {"bearer": {"list": []}}}],
        }
        return {
            "name": name,
            "description": description,
            "version": self.manifest.version,
            "supportedInterfaces": [
                {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": version} for version in ("1.0", "0.3")
            ],
            "capabilities": {"streaming": True},
            "defaultInputModes": modes,
            "defaultOutputModes": modes,
            "skills": [{"id": "task", "name": name, "description": description, "tags": self.tools or ["text"]}],
            **(security if needs_token else {}),
        }
