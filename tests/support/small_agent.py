"""A session of an external agent that leaves one of each kind of event in its trace."""

from tests.support.project import bash

TASK = "Fix the greeting,\nand check it."

PROGRAM = """
import json, os, subprocess, sys, urllib.error, urllib.request

def post(path, **body):
    headers = {"content-type": "application/json", "x-api-key": os.environ["ANTHROPIC_API_KEY"]}
    request = urllib.request.Request(os.environ["ANTHROPIC_BASE_URL"] + path, json.dumps(body).encode(), headers)
    return json.load(urllib.request.urlopen(request))

def ask(model, messages, **more):
    return post("/v1/messages", model=model, max_tokens=100, messages=messages, **more)["content"]

def result(call):
    done = subprocess.run(call["input"]["command"], shell=True, capture_output=True, text=True)
    return {"type": "tool_result", "tool_use_id": call["id"], "content": done.stdout, "is_error": done.returncode > 0}

ask("small", [{"role": "user", "content": "Give it a title."}])
try:
    post("/v1/files")
except urllib.error.HTTPError:
    pass
tools = [{"name": "bash", "input_schema": {"type": "object"}}, {"type": "web_search_20250305", "name": "web_search"}]
messages = [{"role": "user", "content": sys.stdin.read()}]
reply = ask("large", messages, system="Be brief.", tools=tools)
messages += [{"role": "assistant", "content": reply}, {"role": "user", "content": list(map(result, reply))}]
print(ask("large", messages, system="Be brief.", tools=tools)[0]["text"])
"""


def write_agent_capsule(project, **manifest):
    """The agent asks a second model for a title, is refused a route, and reports on two of its three calls."""
    project.write("agent.py", PROGRAM)
    project.write("greeting.txt", "helo\nworld\n")
    replies = ["A title", bash("sed -i s/helo/hello/ greeting.txt", "false"), {"text": "Fixed."} | bash("never run")]
    project.scripted(replies, agent={"command": ["python3", "agent.py"]}, capabilities=None, **manifest)


def run_agent(project, **manifest):
    write_agent_capsule(project, **manifest)
    return project.run("--workdir", ".", "--task", TASK)
