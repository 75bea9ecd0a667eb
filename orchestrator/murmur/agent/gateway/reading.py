"""Reads an agent's requests into the form that the trace keeps, with the secrets masked."""

import hashlib
import marshal
from collections import ChainMap

from murmur.agent.gateway.formats.contract import ModelRequest, WireFormat, identified, objects
from murmur.drivers.api import Json
from murmur.drivers.messages import Message
from murmur.secrets import Secrets

REMEMBERED_REQUESTS = 4  # those of sub-agents come between the requests of one conversation


class RequestReader:
    """Reads one task's requests. Each repeats its whole conversation, so only the items that are new are read."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._recent: ChainMap[bytes, list[Message]] = ChainMap()  # by the items' hashes, with a map for each request

    def read(self, wire: WireFormat, body: Json) -> ModelRequest:
        known: dict[bytes, list[Message]] = {}
        messages: list[Message] = []
        others: list[Json] = []
        for item in objects(body.get(wire.conversation)):
            # Python's own encoding is the quickest. In this version of it, equal values have the same bytes.
            key = hashlib.sha256(marshal.dumps((wire.api.route, item), 2)).digest()
            known[key] = self._recent.get(key) or [*map(identified, wire.read_item(self._secrets.mask_json(item)))]
            messages += known[key]
            others += [] if known[key] else [item]
        self._recent.maps = [known, *self._recent.maps[: REMEMBERED_REQUESTS - 1]]
        rest = body | {wire.conversation: others} if known else body
        return wire.read(self._secrets.mask_json(rest), messages)
