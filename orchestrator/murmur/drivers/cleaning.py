"""Takes out of text what must not pass between a provider and a session."""

import json
from dataclasses import replace
from typing import Any

from murmur.drivers.messages import Block, Call, Opaque, Reply, Text
from murmur.secrets import Secrets
from murmur.text import shorten

MAX_QUOTE_CHARACTERS = 500


def encode_request(body: object) -> bytes:
    return _whole_characters(json.dumps(body, ensure_ascii=False, separators=(",", ":"))).encode()


def clean_reply(reply: Reply, secrets: Secrets) -> Reply:
    """A reply goes on to the records and, as commands, into the sandbox. Neither may hold the key."""

    def clean(value: Any) -> Any:
        return secrets.mask_within(json.loads(encode_request(value)))

    def clean_block(block: Block) -> Block:
        match block:
            case Text():
                return Text(clean(block.text))
            case Call():
                return Call(clean(block.id), clean(block.name), clean(block.input))
            case Opaque():
                return Opaque(block.provider, clean(block.data))

    return replace(reply, message=replace(reply.message, content=tuple(map(clean_block, reply.message.content))))


def quote(words: str, secrets: Secrets) -> str:
    """A provider's words, fit for an error. They are masked first, since half a key cannot be."""
    return shorten(" ".join(secrets.mask(_whole_characters(words)).split()), MAX_QUOTE_CHARACTERS)


def _whole_characters(text: str) -> str:
    """Joins surrogate pairs that a stream split. A lone half would get every later request refused."""
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
