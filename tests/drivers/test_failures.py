"""When a driver tries again, how long it waits, and what it says when it gives up."""

import json
import socket
import ssl
import time
from email.utils import formatdate

import pytest
import trustme

from murmur.drivers import http
from murmur.drivers.messages import DriverError
from tests.drivers.client import ask
from tests.support.project import bash
from tests.support.providers import (
    HOSTED,
    KEY,
    Answer,
    Anthropic,
    DeepSeek,
    Failure,
    Gemini,
    LlamaCpp,
    Ollama,
    OpenAi,
    OpenRouter,
    Raw,
    Responses,
    Vllm,
)


@pytest.fixture
def no_backoff(monkeypatch):
    monkeypatch.setattr(http, "_backoff", lambda state: 0)


def error_from(provider, **options):
    with provider, pytest.raises(DriverError) as raised:
        ask(provider, **options)
    return raised.value


def test_transient_failures_are_tried_again_with_growing_waits_and_the_user_is_told():
    notices = []
    with Anthropic([Failure(529, "Overloaded"), Failure(500), "Hi."]) as provider:
        reply = ask(provider, notices=notices)
    assert (reply.message.text, reply.attempts) == ("Hi.", 3)
    assert notices[0].message.endswith("answered 529: Overloaded; trying again in 0.5 s")
    assert notices[1].message.endswith("trying again in 1.0 s")
    assert provider.requests[0].body == provider.requests[2].body


@pytest.mark.parametrize(
    ("failure", "requests"),
    [
        *[(Failure(status), 4) for status in (408, 409, 429, 500, 503)],
        *[(Failure(status), 1) for status in (400, 401, 403, 413, 422)],
        (Failure(400, headers={"x-should-retry": "true"}), 4),
        (Failure(500, headers={"x-should-retry": "false"}), 1),
    ],
)
def test_only_a_transient_failure_is_tried_again(no_backoff, failure, requests):
    provider = OpenAi([failure] * 5)
    error = error_from(provider)
    assert len(provider.requests) == requests
    assert error.message.endswith(f"{failure.status}: it went wrong" + (" (4 attempts)" if requests > 1 else ""))


@pytest.mark.parametrize(
    "headers",
    [
        lambda: {"retry-after": "1"},
        lambda: {"retry-after-ms": "1000.5", "retry-after": "500"},
        lambda: {"retry-after": formatdate(time.time() + 2.5, usegmt=True)},
    ],
    ids=["seconds", "milliseconds", "date"],
)
def test_retry_after_sets_the_wait(no_backoff, headers):
    with OpenAi() as provider:
        provider.replies += [Failure(429, headers=headers()), "Hi."]
        ask(provider)
    first, second = provider.requests
    assert second.time - first.time >= 1


@pytest.mark.parametrize(
    "value", ["soon", "", "-5", "nan", "inf", "Thu, 01 Jan 2015 00:00:00 GMT", "Thu, 01 Jan 99999999999 00:00:00 GMT"]
)
def test_a_retry_after_that_makes_no_sense_is_passed_over(no_backoff, value):
    with OpenAi([Failure(429, headers={"retry-after": value}), "Hi."]) as provider:
        assert ask(provider).attempts == 2


@pytest.mark.parametrize("kind", [Gemini, OpenRouter])
@pytest.mark.parametrize("midway", [False, True])
def test_a_wait_in_the_body_is_kept(no_backoff, kind, midway):
    notices = []
    with kind([Failure(429, "Slow down.", wait=0.2, midway=midway), "Hi."]) as provider:
        ask(provider, notices=notices)
    assert notices[0].message.endswith(": Slow down.; trying again in 0.2 s")


@pytest.mark.parametrize(
    ("error", "seconds"),
    [
        ({"message": "Please retry in 200.9s.", "details": [{"retryDelay": "200s"}]}, 201),
        ({"details": [{"retry_delay": {"seconds": 200}}]}, 200),
        ({"message": "Rate limit reached. Please try again in 1h2m3.4s. Visit the docs."}, 3723),
        ({"message": "Please try again in 200000ms."}, 200),
        ({"message": "Please retry after 200 seconds."}, 200),
        ({"message": "Try again in 5 minutes"}, 300),
        ({"retry_after": 200}, 200),
        ({"retry_after_ms": 200_000}, 200),
        ({"metadata": {"raw": json.dumps({"error": {"details": [{"retryDelay": "200s"}]}})}}, 200),
        ({"metadata": {"headers": {"Retry-After": "200"}}}, 200),
    ],
)
def test_a_wait_is_understood_in_each_providers_words(error, seconds):
    failed = error_from(OpenAi([Raw.of_json({"error": error}, 429), "unreached"]))
    assert failed.hint == f"it asks for a wait of {seconds} s; try again then"


def test_a_wait_may_be_given_as_the_time_at_which_the_limit_lifts():
    error = {"metadata": {"headers": {"X-RateLimit-Reset": str(int(time.time() + 3590) * 1000)}}}
    assert "it asks for a wait of 35" in error_from(OpenRouter([Raw.of_json({"error": error}, 429)])).hint


def test_a_wrong_key_is_named_as_the_cause_although_gemini_answers_400():
    assert error_from(Gemini(), api_key="wrong").hint == "check the key that inference.api_key gives"


def test_a_wait_of_an_hour_is_left_to_the_user():
    error = error_from(OpenAi([Failure(429, headers={"retry-after": "3600"}), "unreached"]))
    assert error.hint == "it asks for a wait of 3600 s; try again then"


@pytest.mark.parametrize(
    ("kind", "failure"),
    [
        (OpenAi, Failure(429, kind="insufficient_quota")),
        (OpenAi, Failure(429, kind="credit_balance_exhausted")),
        (OpenAi, Failure(429, kind="project_spend_limit_exceeded")),
        (OpenAi, Failure(429, kind="organization_usage_limit_exceeded")),
        (Anthropic, Failure(429, kind="enforced_spend_limit_reached")),
        (Anthropic, Failure(429, kind="contract_spend_limit_reached")),
        (DeepSeek, Failure(402, "Insufficient Balance")),
    ],
)
def test_an_empty_account_is_not_tried_again(kind, failure):
    assert error_from(kind([failure, "unreached"])).hint == "check the account's balance and spending limit"


@pytest.mark.parametrize("kind", [Anthropic, OpenAi])
@pytest.mark.parametrize("hang_up", [False, True])
def test_a_stream_cut_at_any_event_is_never_an_answer(no_backoff, kind, hang_up):
    with kind() as provider:
        whole = {"text": "One moment, please.", **bash("ls")}
        request = {"model": provider.model, "messages": [{"content": "Go."}], "stream_options": {"include_usage": True}}
        for length in range(len(provider.events(Answer(**whole), request))):
            cut = Answer(**whole, edit=lambda events, at=length: [*events[:at], events[at][:-3]], hang_up=hang_up)
            provider.replies += [cut, "Whole."]
            reply = ask(provider)
            assert (reply.message.text, reply.attempts) == ("Whole.", 2)


def test_a_stream_that_is_always_cut_is_an_error(no_backoff):
    error = error_from(OpenAi([Answer("Hi.", edit=lambda events: events[:-1])] * 4))
    assert error.message.endswith("was cut off before its end (4 attempts)")


@pytest.mark.parametrize(
    ("kind", "passing"),
    [
        (Anthropic, Failure(529, midway=True)),
        (OpenAi, Failure(500, midway=True)),
        (Vllm, Failure(500, midway=True)),
        (DeepSeek, Answer("Half", stop="insufficient_system_resource")),
        (DeepSeek, Answer("Half", stop="aborted")),
        (Responses, Failure(500, midway=True)),
        (Responses, Raw([b'data: {"type": "error", "code": "server_error", "message": "Try again."}\n\n'])),
        (Responses, Answer("Half", edit=lambda events: events[:-1])),
        (OpenAi, Raw([b"data: {not json\n\n"])),
        (Anthropic, Raw([b'data: {"type": "content_block_delta"}\n\n'])),
    ],
)
def test_a_transient_failure_after_the_200_is_tried_again_from_the_start(no_backoff, kind, passing):
    with kind([passing, "Whole."]) as provider:
        assert ask(provider).message.text == "Whole."


@pytest.mark.parametrize("kind", [*HOSTED, Responses, Vllm, LlamaCpp])
def test_a_permanent_failure_after_the_200_is_reported_at_once(kind):
    error = error_from(kind([Failure(400, "the prompt\nis too long", midway=True), "unreached"]))
    assert error.message.endswith("failed: the prompt is too long")


@pytest.mark.parametrize("kind", [*HOSTED, Responses, Ollama, Vllm])
def test_an_unknown_model_lists_every_offered_one(kind):
    error = error_from(kind(), model=f"{kind.models[0]}-high")
    assert error.hint == f"set inference.model to one that it offers: {', '.join(sorted(kind.models))}"


def test_a_list_of_models_that_is_too_large_is_not_read_to_its_end():
    class Verbose(OpenAi):
        def list_models(self, query):
            return super().list_models(query) | {"notes": "x" * 2 * http.MAX_PAGE_BYTES}

    assert error_from(Verbose(), model="absent").hint == "check inference.endpoint and inference.model"


def test_a_model_that_goes_by_an_unlisted_alias_is_not_blamed_for_another_mistake():
    error = error_from(Ollama([Failure(400, "this model does not support tools")]), model="llama3.2")
    assert error.hint is None


def test_a_missing_key_is_named_as_the_cause():
    assert "no key was sent" in error_from(Anthropic(), api_key=None).hint


@pytest.mark.parametrize("padding", range(480, 500, 4))
def test_no_part_of_a_key_survives_escaping_and_the_shortening_of_an_error(padding):
    body = json.dumps({"error": {"message": "x" * padding + KEY + "x" * 5000}}).replace("/", "\\/")
    error = error_from(OpenAi([Raw([body.encode()], 400, "application/json")]))
    assert KEY[:4] not in error.message
    assert len(error.message) < 600


def test_a_redirect_is_not_followed_with_the_key():
    with Anthropic(["unreached"]) as elsewhere:
        moved = Raw([], 307, headers={"location": f"{elsewhere.url}/v1/messages"})
        assert "inference.endpoint" in error_from(Anthropic([moved])).hint
    assert elsewhere.requests == []


def test_a_web_page_in_place_of_the_api_is_named_as_such():
    error = error_from(OpenAi([Raw([b"<html>Sign in</html>"], content_type="text/html")]))
    assert error.message.endswith("answered with text/html, not an event stream")


@pytest.mark.parametrize("kind", [Anthropic, OpenAi, Responses])
def test_json_that_is_no_reply_is_named_as_such(kind):
    error = error_from(kind([Raw.of_json({"welcome": True})]))
    assert error.message.endswith("answered with application/json, not an event stream")


def test_a_server_that_is_down_is_named(no_backoff):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        error = error_from(OpenAi(), endpoint=f"http://{address}")
    assert error.message.startswith(f"cannot connect to {address}")


def test_a_private_ca_is_trusted_only_when_ssl_cert_file_names_it(tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    assert "SSL_CERT_FILE" in error_from(OpenAi(["unreached"], tls=tls)).hint

    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with OpenAi(["Hi."], tls=tls) as provider:
        assert ask(provider).message.text == "Hi."


def test_a_local_endpoint_is_not_reached_through_the_hosts_proxy(monkeypatch):
    with OpenAi() as proxy, Ollama(["Hi."]) as provider:
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", proxy.url)
        assert ask(provider).message.text == "Hi."
    assert proxy.requests == []
