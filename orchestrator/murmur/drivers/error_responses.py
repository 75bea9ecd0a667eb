"""Reads a provider's error response: its message, and whether and when to try again."""

import json
import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz

_BILLING = re.compile(
    "billing_error|insufficient_quota|credit_balance_exhausted|_(spend|usage)_limit_(reached|exceeded)"
)
_UNKNOWN_MODEL = re.compile(r"model.*\bnot (exist|found)|(unknown|invalid|not a valid) model|model names", re.I)


@dataclass(frozen=True)
class ErrorResponse:
    """A provider's error response, parsed."""

    status: int
    message: str
    is_billing: bool
    is_transient: bool
    retry_after: float | None

    @property
    def may_be_about_the_model(self) -> bool:
        return self.status == 404 or (self.status == 400 and bool(_UNKNOWN_MODEL.search(self.message[:1000])))


def parse_error_response(status: int, headers: Mapping[str, str], body: str) -> ErrorResponse:
    is_billing = status == 402 or bool(_BILLING.search(body))
    is_transient = (status in (408, 409, 429) or status >= 500) and not is_billing
    is_transient = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), is_transient)
    return ErrorResponse(status, _message(body), is_billing, is_transient, _retry_after(headers))


def _message(body: str) -> str:
    try:
        value = json.loads(body)
    except (ValueError, RecursionError):
        value = body
    for name in ("detail", "error", "message"):
        if isinstance(value, dict):
            value = value.get(name, value)
    return str(value)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        try:
            seconds = float(headers[name]) / per_second
        except (KeyError, ValueError):
            continue
        if math.isfinite(seconds):
            return max(seconds, 0)
    try:
        date = parsedate_tz(headers.get("retry-after", ""))
        return max(mktime_tz(date) - time.time(), 0) if date else None
    except (ValueError, OverflowError):
        return None
