"""Removes secrets and invalid Unicode from what passes between a provider and a session."""

import json
from dataclasses import replace
from typing import Any

from murmur.drivers.messages import Block, Call, Opaque, Reply, Text
from murmur.secrets import Secrets
from murmur.text import join_surrogates, shorten

MAX_QUOTE_CHARACTERS = 500


def encode_request(body: object) -> bytes:
    """Encodes a request as JSON, with lone surrogates replaced.

    A stream may split a surrogate pair, and a lone half would get every later request refused.
    """
    return join_surrogates(json.dumps(body, ensure_ascii=False, separators=(",", ":")), "replace").encode()


def clean_reply(reply: Reply, secrets: Secrets) -> Reply:
    """Masks the secrets in every block of a reply.

    A reply goes on to the records and, as commands, into the sandbox. Neither may hold the key.
    """

    def clean(value: Any) -> Any:
        return secrets.mask_json(json.loads(encode_request(value)))

    def clean_block(block: Block) -> Block:
        match block:
            case Text():
                return Text(clean(block.text))
            case Call():
                return Call(clean(block.id), clean(block.name), clean(block.input))
            case Opaque():
                return Opaque(block.provider, clean(block.data))

    return replace(reply, message=replace(reply.message, content=tuple(map(clean_block, reply.message.content))))


def quote(text: str, secrets: Secrets) -> str:
    """A provider's message, masked and shortened for an error.

    It is masked first, since a key that was cut in half would not be recognised.
    """
    return shorten(" ".join(secrets.mask(join_surrogates(text, "replace")).split()), MAX_QUOTE_CHARACTERS)
