"""Values that must reach no record, no error and no sandbox."""

from collections.abc import Iterable
from typing import Any

MASK = "[redacted]"
SHORTEST = 8  # local servers take keys such as "none" or "ollama", and masking those would ruin ordinary text


class Secrets:
    def __init__(self, values: Iterable[str | None] = ()) -> None:
        self._values = sorted({v for v in values if v and len(v) >= SHORTEST}, key=len, reverse=True)

    def are_in(self, text: str) -> bool:
        return any(value in text for value in self._values)

    def mask(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, MASK)
        return text

    def mask_within(self, value: Any) -> Any:
        """Masks each string in a JSON value."""
        if isinstance(value, dict):
            return {self.mask(name): self.mask_within(inner) for name, inner in value.items()}
        if isinstance(value, list):
            return [self.mask_within(inner) for inner in value]
        return self.mask(value) if isinstance(value, str) else value
