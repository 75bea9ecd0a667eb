"""The job, with SWE-ReX. Gives the container's name, and the outputs."""

import asyncio
import logging

from swerex.deployment.docker import DockerDeployment
from swerex.runtime.abstract import Command

logging.disable(logging.INFO)  # it draws its progress with Rich, which takes time


def job(image, commands):
    return asyncio.run(_job(image, commands))


async def _job(image, commands):
    deployment = DockerDeployment(image=image, pull="never")
    await deployment.start()
    container = deployment.container_name
    try:
        # `execute` is the faster of its two ways: a shell session pauses as it starts and before each command.
        replies = [await deployment.runtime.execute(Command(command=["bash", "-c", each])) for each in commands]
    finally:
        await deployment.stop()
    return container, [reply.stdout for reply in replies]
