"""The job, with mini-swe-agent. Takes an image and the commands, and prints the container's id and their outputs."""

import json
import sys

from minisweagent.environments.docker import DockerEnvironment


def job(image, *commands):
    # Both are faster than its defaults, which are a bridge network and a login shell.
    environment = DockerEnvironment(image=image, run_args=["--rm", "--network", "none"], interpreter=["bash", "-c"])
    outputs = [environment.execute({"command": each})["output"] for each in commands]
    print(json.dumps([environment.container_id, outputs]))


job(*sys.argv[1:])
