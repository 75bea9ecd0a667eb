"""Many clients send tasks to three replicas, of which one is killed and another is drained meanwhile."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import httpx

from tests.a2a.capsules import message, note_of, request
from tests.serve.served import TOKENS, files_of, state_of
from tests.support.project import bash
from tests.support.servers import plain_client

TASKS_IN_A_CONTEXT = 5
PATIENCE_SECONDS = 120


@dataclass(frozen=True)
class Findings:
    states: Counter
    retries: Counter  # by cause
    seconds: float
    problems: list


class Load:
    def __init__(self, project, replicas):
        self._project = project
        self._replicas = replicas
        self._http = plain_client(timeout=PATIENCE_SECONDS)
        self._http.headers["authorization"] = f"Bearer {TOKENS['ada']}"
        self._ended = {}  # each task as its client first saw it end, by its message's id
        self._retries = []
        self._problems = []

    @staticmethod
    def write_capsule(project):
        project.scripted([bash("sleep 0.1; date +%N > out/made"), "done"])

    def run(self, tasks, clients):
        started = time.monotonic()
        killed, drained, _ = self._replicas
        with ThreadPoolExecutor(clients) as threads:
            sending = [threads.submit(self._send_all, range(n, tasks, clients)) for n in range(clients)]
            for share, stop in ((1 / 3, killed.process.kill), (2 / 3, drained.process.terminate)):
                while len(self._ended) < tasks * share and not any(
                    each.done() and each.exception() for each in sending
                ):
                    time.sleep(0.01)
                stop()
            for each in sending:
                each.result()
        seconds = time.monotonic() - started
        if drained.process.wait(timeout=PATIENCE_SECONDS) != 0:
            self._problems.append("the drained replica did not exit cleanly")
        self._check(tasks)
        return Findings(Counter(map(state_of, self._ended.values())), Counter(self._retries), seconds, self._problems)

    def _send_all(self, numbers):
        for position, number in enumerate(numbers):
            sent = message(messageId=f"message-{number}", contextId=f"{numbers[0]}-{position // TASKS_IN_A_CONTEXT}")
            accepted = self._call("message/send", message=sent)
            ended = self._call("message/send", message=sent, configuration={"blocking": True})
            if ended["id"] != accepted["id"]:
                self._problems.append(f"{sent['messageId']} made two tasks")
            self._ended[sent["messageId"]] = ended

    def _call(self, method, **params):
        """Calls any replica that runs, as a load balancer would, until one answers."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            replica = random.choice([each for each in self._replicas if each.process.poll() is None])
            try:
                response = self._http.post(f"{replica.url}/capsules/tester/", json=request(method, **params))
            except httpx.TransportError:
                self._retries.append("connection lost")
                continue
            if response.status_code != 503 and state_of(task := response.json()["result"]) != "rejected":
                return task
            self._retries.append(response.json()["error"]["message"] if response.is_error else note_of(task))
            time.sleep(0.25)
        raise TimeoutError(f"no replica answered {params}")

    def _check(self, tasks):
        starts = Counter(event["task_id"] for each in self._project.sessions() for event in each.events("task_start"))
        logs = [line for each in self._replicas for line in each.logged()]
        ends = Counter(line["task_id"] for line in logs if line["message"] in ("task completed", "task failed"))
        self._problems += [line for line in logs if "exception" in line]
        for message_id, seen in self._ended.items():
            checks = {
                "changed after it had ended": self._call("message/send", message=message(messageId=message_id)) != seen,
                "ran twice": starts[seen["id"]] > 1,
                "ended twice": ends[seen["id"]] > 1,
                "lost its file": state_of(seen) == "completed" and "made" not in files_of(seen),
                "failed, but not by the kill": state_of(seen) != "completed" and "server died" not in note_of(seen),
            }
            self._problems += [f"{seen['id']} {problem}" for problem, is_so in checks.items() if is_so]
        listing = self._http.post(f"{self._replicas[-1].url}/capsules/tester/", json=request("tasks/list")).json()
        if (stored := listing["result"]["totalSize"]) != tasks:
            self._problems.append(f"{stored} tasks are stored")
