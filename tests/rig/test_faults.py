"""A case's fault comes once in a task, however often the user seems to speak in it."""

import asyncio

import pytest

from murmur.drivers.messages import DriverError, Message, PromptPrefix, Text
from murmur.drivers.script import Script, ScriptDriver
from murmur.rig.faults import FaultyDriver
from murmur.rig.schema import Condition
from murmur.trace.events import TaskReopened, TaskStart


def test_a_reopened_or_compacted_task_does_not_meet_its_fault_again():
    driver = FaultyDriver(ScriptDriver(Script(replies=["fine"]), "scripted"), Condition(fault="failing"))

    def ask():
        return asyncio.run(driver.reply(PromptPrefix("", ()), [Message("user", (Text("Go."),))])).message.text

    driver(TaskStart())
    with pytest.raises(DriverError):
        ask()
    driver(TaskReopened())
    assert ask() == "fine"
    driver(TaskStart())
    with pytest.raises(DriverError):
        ask()
