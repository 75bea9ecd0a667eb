"""The job, with SWE-ReX. Takes an image and the commands, and prints the container's name and their outputs."""

import asyncio
import json
import logging
import sys

from swerex.deployment.docker import DockerDeployment
from swerex.runtime.abstract import Command


async def job(image, *commands):
    deployment = DockerDeployment(image=image, pull="never")
    await deployment.start()
    container = deployment.container_name
    try:
        # `execute` is the faster of its two ways: a shell session pauses as it starts and before each command.
        replies = [await deployment.runtime.execute(Command(command=["bash", "-c", each])) for each in commands]
    finally:
        await deployment.stop()
    print(json.dumps([container, [reply.stdout for reply in replies]]))


logging.disable(logging.INFO)  # it draws its progress with Rich, which takes time
asyncio.run(job(*sys.argv[1:]))
