"""Callers that keep a release busy, and never try a call again."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext

import httpx

TASKS_IN_A_CONTEXT = 10


@contextmanager
def load(release, capsule, callers):
    """Yields a list that grows by each task as it ends, or by the error of a call that failed.

    Half of the callers keep their connection, and so stay with one replica until it closes that. The others get
    whichever replica the Service picks for each call.
    """
    outcomes, stopping = [], threading.Event()

    def call(number):
        context = {}
        with httpx.Client(trust_env=False) if number % 2 else nullcontext() as http:
            for count in itertools.takewhile(lambda _: not stopping.wait(0.2), itertools.count(1)):
                try:
                    outcomes.append(task := release.send(capsule, http=http, **context))
                    context = {"contextId": task["contextId"]} if count % TASKS_IN_A_CONTEXT else {}
                except (AssertionError, httpx.HTTPError, ValueError) as error:
                    outcomes.append(error)

    with ThreadPoolExecutor(callers) as pool:
        calling = [pool.submit(call, number) for number in range(callers)]
        try:
            yield outcomes
        finally:
            stopping.set()
    for each in calling:
        each.result()
