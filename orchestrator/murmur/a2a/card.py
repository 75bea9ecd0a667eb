"""The agent card: what a capsule says of itself to a caller."""

from dataclasses import dataclass
from typing import Any

from murmur.manifest.schema import Manifest

CARD_PATH = "/.well-known/agent-card.json"


@dataclass(frozen=True)
class Card:
    manifest: Manifest
    address: str
    tools: list[str]

    def to_json(self) -> dict[str, Any]:
        grants = self.manifest.capabilities
        return {
            "name": self.manifest.name,
            "version": self.manifest.version,
            "url": f"http://{self.address}",
            "capabilities": {
                "tools": self.tools,
                "shell": grants.shell is not None,
                "network": bool(grants.network.allow),
                "streaming": False,
            },
        }
