"""What a program in a sandbox wrote, made fit to pass on."""

import json
from typing import Any

from murmur.text import is_too_deep


def parse_json(data: bytes) -> Any:
    """Only what can be written again as valid JSON. Raises ValueError."""
    try:
        value = json.loads(data.decode("utf-8-sig", errors="replace"))
        if is_too_deep(value):
            raise RecursionError
        # This refuses NaN, and mends half a surrogate pair.
        return json.loads(json.dumps(value, ensure_ascii=False, allow_nan=False).encode(errors="replace"))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def cut_middle(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}\n[murmur] {len(text) - limit:,} characters were cut here.\n{text[-(limit // 2) :]}"
