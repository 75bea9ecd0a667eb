"""Small programs that call a model from inside a sandbox, as an agent would."""

import json
import textwrap

from tests.support.providers import KEY

PRELUDE = """
import json, os, subprocess, sys, time, urllib.error, urllib.request

BASE = os.environ.get("ANTHROPIC_BASE_URL", "") + "/v1"
OPENAI = os.environ.get("OPENAI_BASE_URL")
TOKEN = os.environ.get("MURMUR_GATEWAY_TOKEN", "")
TOOLS = [{"name": "bash", "input_schema": {"type": "object"}}]

def post(url, body, **headers):
    usual = {"x-api-key": TOKEN, "anthropic-version": "2023-06-01", "content-type": "application/json"}
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    try:
        return urllib.request.urlopen(urllib.request.Request(url, data, usual | headers))
    except urllib.error.HTTPError as error:
        return error

def request(text="Go.", **more):
    return {"model": "claude-sonnet-5", "max_tokens": 100, "messages": [{"role": "user", "content": text}]} | more

def ask(text="Go.", **more):
    return post(BASE + "/messages", request(text, **more))

def work(task):
    "A whole agent: it runs the model's commands until that answers."
    messages = request(task)["messages"]
    while True:
        response = ask(messages=messages, tools=TOOLS)
        if response.status != 200:
            return "I could not."
        content = json.load(response)["content"]
        calls = [block for block in content if block["type"] == "tool_use"]
        if not calls:
            return content[-1]["text"]
        results = [(call["id"], *subprocess.getstatusoutput(call["input"]["command"])) for call in calls]
        blocks = [
            {"type": "tool_result", "tool_use_id": name, "content": said or "-", "is_error": bool(code)}
            for name, code, said in results
        ]
        messages += [{"role": "assistant", "content": content}, {"role": "user", "content": blocks}]

def show(*values):
    print(json.dumps(values), flush=True)
"""
WORKER = "print(work(sys.stdin.read()))"


def command(program):
    return ["python3", "-c", PRELUDE + textwrap.dedent(program)]


def keys_of(provider):
    """The variables by which a user's own SDK would reach this provider."""
    if provider.route == "/messages":
        return {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": provider.url}
    return {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": f"{provider.url}/v1"}


def through_gateway(project, provider, program, *flags, status=0):
    """Runs a program under `mur exec --gateway`. Returns what it has shown, the session, and stderr."""
    done = project.mur("exec", "--gateway", *flags, "--", *command(program), env=keys_of(provider))
    assert done.returncode == status, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()], project.sessions()[-1], done.stderr


def agent_manifest(provider, program=WORKER, *arguments, **extra):
    """A capsule whose agent is one of these programs."""
    manifest = provider.manifest(agent={"command": [*command(program), *arguments]}, **extra)
    return {name: value for name, value in manifest.items() if name != "capabilities" or name in extra}
