"""A length of time as people write it, such as 30m or 14d."""

import re

AGE_FORM = "write a number and a unit (s, m, h, d or w), such as 30m or 14d"

_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def parse_age(text: str) -> int | None:
    """Converts an age to seconds. Returns None for what is not an age, and for zero."""
    match = re.fullmatch(r"0*([1-9][0-9]{0,8}) ?([smhdw])", text.strip().lower())
    return int(match[1]) * _SECONDS_IN[match[2]] if match else None
