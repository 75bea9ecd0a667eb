"""The agent card, for each kind of client."""

from a2a import types
from a2a.compat.v0_3 import types as types_0_3
from google.protobuf.json_format import ParseDict

CARD = "/.well-known/agent-card.json"


def test_a_client_of_1_0_gets_only_its_own_keys_and_any_other_keeps_murmurs(capsule):
    worker = capsule(env={"MURMUR_A2A_TOKEN": "a-token-for-this-test"})
    for asked in ({"headers": {"a2a-version": "1.0"}}, {"params": {"A2A-Version": "1.0"}}):
        card = ParseDict(worker.http.get(worker.url + CARD, **asked).json(), types.AgentCard())  # no unknown key passes
        assert (card.supported_interfaces[0].protocol_version, card.capabilities.streaming) == ("1.0", True)
        assert card.security_schemes["bearer"].http_auth_security_scheme.scheme == "bearer"
    for headers in ({}, {"a2a-version": "0.3"}):
        card = worker.http.get(worker.url + CARD, headers=headers).json()
        assert types_0_3.AgentCard.model_validate(card).url == worker.url
        assert card["capabilities"] == {"tools": ["bash"], "shell": True, "network": False, "streaming": True}


def test_a_card_is_not_sent_again_to_a_client_that_has_it(capsule):
    worker = capsule()

    def get(headers):
        return worker.http.get(worker.url + CARD, headers=headers)

    given = get({}).headers
    assert (given["cache-control"], "A2A-Version" in given["vary"]) == ("max-age=60", True)
    assert get({"if-none-match": f'"other", W/{given["etag"]}'}).status_code == 304
    assert get({"if-modified-since": given["last-modified"]}).status_code == 304
    assert get({"if-none-match": given["etag"], "a2a-version": "1.0"}).status_code == 200
