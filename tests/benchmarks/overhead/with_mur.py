"""What the rows do with `mur` from a running Python. Each function gives its sessions' folders, and the outputs."""

import asyncio
import time
from itertools import pairwise

import murmur


def job(engine, commands):
    with murmur.Sandbox(engine=engine) as box:
        outputs = [box.exec(["bash", "-c", each]).stdout for each in commands]
    return str(box.trace.parent), outputs


def timed_job(engine, commands):
    """Also gives the seconds of the start, of each command, and of the close."""
    moments, outputs = [time.perf_counter()], []
    with murmur.Sandbox(engine=engine) as box:
        moments.append(time.perf_counter())
        for each in commands:
            outputs.append(box.exec(["bash", "-c", each]).stdout)
            moments.append(time.perf_counter())
    moments.append(time.perf_counter())
    return str(box.trace.parent), outputs, [later - earlier for earlier, later in pairwise(moments)]


def from_pool(command):
    """Also gives the seconds from `take` to the command's result."""
    with murmur.SandboxPool(1, engine="docker") as pool:
        began = time.perf_counter()
        with pool.take() as box:
            output = box.exec(["bash", "-c", command]).stdout
            seconds = time.perf_counter() - began
    return str(box.trace.parent), output, seconds


def jobs_at_once(count, commands):
    """Also gives the processor time of this process."""

    async def one():
        async with murmur.AsyncSandbox(engine="docker") as box:
            outputs = [(await box.exec(["bash", "-c", each])).stdout for each in commands]
        return str(box.trace.parent), outputs

    async def together():
        return await asyncio.gather(*(one() for _ in range(count)))

    began = time.process_time()
    return asyncio.run(together()), time.process_time() - began
