"""Rewords pydantic's message about a bad value as a phrase that can follow the value's name."""

import re


def reword_pydantic_error(message: str) -> str:
    message = message.removeprefix("Value error, ")
    if message == "Field required":
        return "is required"
    message = re.sub(r"^\w+ should ", "must ", message).replace("a valid integer", "a whole number")
    return re.sub(r", unable to parse .*| after validation", "", message)
