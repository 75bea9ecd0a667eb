"""What the model gateway adds before the first byte of a streamed reply, when the request is a long conversation."""

import json
import sys
from statistics import median

from tests.benchmarks.overhead.figures import ratio
from tests.gateway.programs import keys_of
from tests.support.project import MUR
from tests.support.providers import Anthropic

REQUEST_BYTES = 200_000
REQUESTS = 15

# An agent whose conversation is of that size, and gains one call and its result with each request.
AGENT = f"""
import http.client, json, os, time, urllib.parse

base = urllib.parse.urlsplit(os.environ["ANTHROPIC_BASE_URL"])
key = os.environ["ANTHROPIC_API_KEY"]
headers = {{"x-api-key": key, "anthropic-version": "2023-06-01", "content-type": "application/json"}}
messages = [{{"role": "user", "content": "Go."}}]
tools = [{{"name": "bash", "input_schema": {{"type": "object"}}}}]
request = {{"model": "claude-sonnet-5", "max_tokens": 100, "stream": True, "tools": tools, "messages": messages}}
connection = http.client.HTTPConnection(base.netloc)

def grown():
    name = f"toolu_{{len(messages)}}"
    call = {{"type": "tool_use", "id": name, "name": "bash", "input": {{"command": f"cat {{name}}"}}}}
    result = {{"type": "tool_result", "tool_use_id": name, "content": "A line of some file, as it was read.\\n" * 50}}
    messages.extend([{{"role": "assistant", "content": [call]}}, {{"role": "user", "content": [result]}}])
    return json.dumps(request).encode()

def until_first_byte(body):
    began = time.perf_counter()
    connection.request("POST", base.path + "/v1/messages", body, headers)
    response = connection.getresponse()
    response.read(1)
    seconds = time.perf_counter() - began
    assert response.status == 200 and b"message_stop" in response.read()
    return seconds

while len(grown()) < {REQUEST_BYTES}:
    pass
print(json.dumps([until_first_byte(grown()) for _ in range({REQUESTS})]))
"""


def measure(bench):
    def first_byte(*launcher):
        model.replies += ["done"] * REQUESTS
        _, printed = bench.time([*launcher, "-c", AGENT])
        assert not model.replies
        return median(json.loads(printed))

    def through_the_gateway():
        seconds = first_byte(MUR, "exec", "--gateway", "--", "python3")
        session = bench.project.sessions()[-1]
        bench.check_over(session)
        assert len(session.events("inference")) == REQUESTS
        return seconds

    model = bench.enter_context(Anthropic())
    bench.project.env |= keys_of(model)
    through, direct, spawns = bench.interleave(
        5, through_the_gateway, lambda: first_byte(sys.executable), bench.bare_spawn, warm_up=False
    )
    added = [ours - theirs for ours, theirs in zip(through, direct, strict=True)]
    measure = f"The model gateway's delay, on a {REQUEST_BYTES // 1000} kB request"
    return [ratio(measure, added, spawns, "bare spawns", at_most=5)]
