"""The job, with mini-swe-agent. Gives the container's id, and the outputs."""

from minisweagent.environments.docker import DockerEnvironment


def job(image, commands):
    # Both are faster than its defaults, which are a bridge network and a login shell.
    environment = DockerEnvironment(image=image, run_args=["--rm", "--network", "none"], interpreter=["bash", "-c"])
    return environment.container_id, [environment.execute({"command": each})["output"] for each in commands]
