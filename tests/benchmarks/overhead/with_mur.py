"""What the rows do with `mur` from a running Python. Each function gives its sessions' folders, and the outputs."""

import asyncio
import time

import murmur


def job(engine, commands):
    with murmur.Sandbox(engine=engine) as box:
        outputs = [box.exec(["bash", "-c", each]).stdout for each in commands]
    return str(box.trace.parent), outputs


def timed_commands(engine, commands):
    """Also gives the seconds of each."""
    seconds, outputs = [], []
    with murmur.Sandbox(engine=engine) as box:
        for each in commands:
            began = time.perf_counter()
            outputs.append(box.exec(["bash", "-c", each]).stdout)
            seconds.append(time.perf_counter() - began)
    return str(box.trace.parent), outputs, seconds


def from_pool(command):
    """Also gives the seconds from `take` to the command's result."""
    with murmur.SandboxPool(1, engine="docker") as pool:
        began = time.perf_counter()
        with pool.take() as box:
            output = box.exec(["bash", "-c", command]).stdout
            seconds = time.perf_counter() - began
    return str(box.trace.parent), output, seconds


def jobs_at_once(count, commands):
    async def one():
        async with murmur.AsyncSandbox(engine="docker") as box:
            outputs = [(await box.exec(["bash", "-c", each])).stdout for each in commands]
        return str(box.trace.parent), outputs

    async def together():
        return await asyncio.gather(*(one() for _ in range(count)))

    return asyncio.run(together())
