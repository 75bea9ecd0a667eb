"""An agent on a provider's own SDK. It runs in the sandbox: `sdk_agent.py API`, with the task on stdin.

Its first request is streamed, and its second is not.
"""

import json
import subprocess
import sys

SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}


def run(arguments):
    return subprocess.getoutput(arguments["command"])


def messages_api(task):
    import anthropic

    client, messages = anthropic.Anthropic(), [{"role": "user", "content": task}]
    usual = {"model": "claude-sonnet-5", "max_tokens": 99, "tools": [{"name": "bash", "input_schema": SCHEMA}]}
    with client.messages.stream(messages=messages, system="Be brief.", **usual) as stream:
        content = stream.get_final_message().content
    call = content[-1]
    result = {"type": "tool_result", "tool_use_id": call.id, "content": run(call.input)}
    messages += [{"role": "assistant", "content": content}, {"role": "user", "content": [result]}]
    return client.messages.create(messages=messages, system="Be brief.", **usual).content[-1].text


def chat_api(task):
    import openai

    client, messages = openai.OpenAI(), [{"role": "system", "content": "Be brief."}, {"role": "user", "content": task}]
    usual = {"model": "gpt-4.1", "tools": [{"type": "function", "function": {"name": "bash", "parameters": SCHEMA}}]}
    chunks = list(client.chat.completions.create(messages=messages, stream=True, **usual))
    pieces = [call for chunk in chunks for call in chunk.choices[0].delta.tool_calls or ()]  # each must have a choice
    function = {"name": "bash", "arguments": "".join(piece.function.arguments or "" for piece in pieces)}
    messages += [
        {
            "role": "assistant",
            "content": "",
            "tool_calls": [{"id": pieces[0].id, "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": pieces[0].id, "content": run(json.loads(function["arguments"]))},
    ]
    return client.chat.completions.create(messages=messages, **usual).choices[0].message.content


def responses_api(task):
    import openai

    client, items = openai.OpenAI(), [{"role": "user", "content": task}]
    tools = [{"type": "function", "name": "bash", "parameters": SCHEMA, "strict": False}]
    usual = {"model": "gpt-5", "instructions": "Be brief.", "tools": tools, "store": False}
    with client.responses.stream(input=items, **usual) as stream:
        call = stream.get_final_response().output[-1]
    items += [
        {"type": "function_call", "call_id": call.call_id, "name": call.name, "arguments": call.arguments},
        {"type": "function_call_output", "call_id": call.call_id, "output": run(json.loads(call.arguments))},
    ]
    return client.responses.create(input=items, **usual).output_text


if __name__ == "__main__":
    print(globals()[sys.argv[1]](sys.stdin.read()))
