"""Looks at a session's container from outside, with Docker's own client."""

import docker


def containers_of(session_id):
    client = docker.from_env()
    try:
        return client.api.containers(all=True, filters={"label": f"murmur.session={session_id}"})
    finally:
        client.close()
