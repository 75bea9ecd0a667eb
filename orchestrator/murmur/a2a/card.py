"""The agent card: what a capsule says of itself. One document serves clients of both protocol versions."""

from dataclasses import dataclass
from typing import Any

from murmur.manifest.schema import Manifest

CARD_PATH = "/.well-known/agent-card.json"

_BEARER = {
    "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer", "httpAuthSecurityScheme": {"scheme": "bearer"}}},
    "security": [{"bearer": []}],
    "securityRequirements": [{"schemes": {"bearer": {"list": []}}}],
}


@dataclass(frozen=True)
class Card:
    """A capsule's agent card, from which A2A clients learn its URL, its tools and how to authenticate."""

    manifest: Manifest
    tools: list[str]
    takes_files: bool = False

    def to_json(self, url: str, *, needs_token: bool) -> dict[str, Any]:
        name, grants = self.manifest.name, self.manifest.capabilities
        medium = "text and files" if self.takes_files else "text"
        description = f"The capsule {name}, which takes a task as {medium} and answers in {medium}."
        modes = ["text/plain", "*/*"] if self.takes_files else ["text/plain"]
        return {
            "name": name,
            "description": description,
            "version": self.manifest.version,
            "url": url,
            "protocolVersion": "0.3.0",
            "preferredTransport": "JSONRPC",
            "supportedInterfaces": [
                {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": version} for version in ("1.0", "0.3")
            ],
            "capabilities": {
                "tools": self.tools,
                "shell": grants.shell is not None,
                "network": bool(grants.network.allow),
                "streaming": True,
            },
            "defaultInputModes": modes,
            "defaultOutputModes": modes,
            "skills": [{"id": "task", "name": name, "description": description, "tags": self.tools or ["text"]}],
            **(_BEARER if needs_token else {}),
        }
