"""`HttpDriver` on a real socket, without a session around it."""

import asyncio

from murmur.drivers.choice import choose_api
from murmur.drivers.http import HttpDriver
from murmur.drivers.messages import Message, PromptPrefix, Text, ToolSchema
from murmur.manifest.model import ModelSettings

BASH = ToolSchema("bash", "Runs a command.", {"type": "object", "properties": {"command": {"type": "string"}}})
PREFIX = PromptPrefix("Be brief.", (BASH,))


def converse(provider, task="Go.", *, prefix=PREFIX, notices=None, **settings):
    """Every reply up to one that makes no call. Each call's result is `ok`."""

    async def loop():
        given = {"endpoint": provider.url, "model": provider.model, "api_key": provider.key} | settings
        model = ModelSettings(**given)
        driver = HttpDriver(choose_api(provider.driver, model), model, ([] if notices is None else notices).append)
        messages, replies = [Message("user", (Text(task),))], []
        try:
            while not replies or replies[-1].message.calls:
                replies.append(await driver.reply(prefix, messages))
                messages.append(replies[-1].message)
                messages += [Message("tool", (Text("ok"),), call.id) for call in replies[-1].message.calls]
        finally:
            await driver.close()
        return replies

    return asyncio.run(loop())


def ask(provider, task="Go.", **options):
    (reply,) = converse(provider, task, **options)
    return reply
