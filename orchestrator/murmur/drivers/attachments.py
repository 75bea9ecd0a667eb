"""What a provider attaches to a reply and wants again, such as reasoning and signatures, and when it may go back.

An attachment is an `Opaque` block. It holds a block in the provider's own form, which has a `type`; or fields of the
message; or, under `FIELDS_OF_NEXT`, fields of the text or the call that follows it.
"""

import hashlib
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from murmur.drivers.api import Api, Json
from murmur.drivers.messages import Block, Body, Message, Opaque, Origin, PromptPrefix, Reply

FIELDS_OF_NEXT = "fields_of_next"

_UNKNOWN_FIELD = re.compile(
    r"unsupported|not (supported|permitted|allowed)|unknown|unrecogni[sz]ed|unexpected|forbidden", re.I
)
_BAD_SIGNATURE = re.compile(
    r"(invalid|corrupt).{0,20}(signature|encrypted)|(signature|encrypted).{0,200}(not valid|not be (verif|decrypt))",
    re.I,
)


def other_fields(value: Json, known: Collection[str]) -> Json:
    """The fields of `value` that hold something and are not among the `known`."""
    return {name: each for name, each in value.items() if name not in known and each not in (None, "", [], {})}


def attach(provider: str, block: Block, fields: Json) -> list[Block]:
    """The blocks that stand for a text or a call with a provider's own fields on it."""
    return [Opaque(provider, {FIELDS_OF_NEXT: fields}), block] if fields else [block]


def blocks_for(provider: str, message: Message) -> Iterator[tuple[Block, Json]]:
    """The inverse of `attach`: each block that this provider can read, with the fields that it had put on it."""
    fields: Json = {}
    for block in message.content:
        match block:
            case Opaque() if block.provider != provider:
                pass
            case Opaque() if isinstance(block.data.get(FIELDS_OF_NEXT), dict):
                fields = block.data[FIELDS_OF_NEXT]
            case _:
                yield block, fields
                fields = {}


@dataclass(frozen=True)
class Outgoing:
    """A conversation as it is sent to one model. `digest` is a hash of all of it, with the prompt and the tools."""

    messages: list[Message]
    source: str
    digest: str

    def mark(self, reply: Reply) -> Reply:
        """The reply to this conversation, with the origin that says where its attachments are valid."""
        origin = Origin(self.source, _seal(self.digest, reply.message))
        return replace(reply, message=replace(reply.message, origin=origin))


class AttachmentFilter:
    """Leaves out of a conversation the attachments for which a model would refuse the whole request.

    They are those of another model, those that were signed for a conversation that has since changed, and those that
    this model has already refused.
    """

    def __init__(self, api: Api, host: str, model: str) -> None:
        self._api = api
        self._model = model
        self._source = f"{model}@{host}"
        self._refused_fields: set[str] = set()
        self._refused_messages: set[str] = set()

    def prepare(self, prefix: PromptPrefix, messages: Sequence[Message]) -> Outgoing:
        digest = hashlib.sha256(f"{prefix.system_body.sha}{prefix.tools_body.sha}".encode())
        sent = []
        for message in messages:
            sent.append(self._filtered(message, digest.hexdigest()) if message.role == "assistant" else message)
            digest.update(sent[-1].body.sha.encode())
        return Outgoing(sent, self._source, digest.hexdigest())

    def withhold(self, refusal: str, sent: Outgoing) -> str | None:
        """Stops sending the attachments that a refusal blames. Returns their name, or None if there are none.

        No list could say which of a server's own fields it takes back, nor whether a signature suits today's account.
        """
        carriers = [message for message in sent.messages if message.attachments]
        names = {name for message in carriers for block in message.attachments for name in _fields(block)}
        blamed = names & set(re.findall(r"\w+", refusal)) - {"content", "function"}
        if blamed and _UNKNOWN_FIELD.search(refusal):
            self._refused_fields |= blamed
            return ", ".join(sorted(blamed))
        if carriers and _BAD_SIGNATURE.search(refusal):
            self._refused_messages |= {message.id for message in carriers}
            return "the earlier reasoning"
        return None

    def _filtered(self, message: Message, digest: str) -> Message:
        origin = message.origin
        if not origin or origin.source != self._source or message.id in self._refused_messages:
            return message.without_attachments
        is_bound = any(self._api.is_bound(self._model, block) for block in message.attachments)
        if is_bound and origin.seal != _seal(digest, message):
            return message.without_attachments
        if any(self._refused_fields & _fields(block).keys() for block in message.attachments):
            return replace(message, content=tuple(_without(self._refused_fields, message.content)))
        return message


def _seal(digest: str, message: Message) -> str:
    """A hash of a message's attachments and of all that came before them. Masking a secret in them changes it too."""
    return Body.of_json([digest, *(block.sha for block in message.attachments)]).sha


def _fields(block: Opaque) -> Json:
    return {} if "type" in block.data else block.data.get(FIELDS_OF_NEXT, block.data)


def _without(names: Collection[str], blocks: Sequence[Block]) -> Iterator[Block]:
    for block in blocks:
        if not isinstance(block, Opaque) or not (fields := _fields(block)):
            yield block
        elif kept := {name: value for name, value in fields.items() if name not in names}:
            yield Opaque(block.provider, {FIELDS_OF_NEXT: kept} if FIELDS_OF_NEXT in block.data else kept)
