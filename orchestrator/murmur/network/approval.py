"""A sandbox's policy while it runs, and the user's decisions that change it. Nothing in the sandbox can make one."""

import asyncio
from dataclasses import replace
from fnmatch import fnmatchcase

from murmur.network.advice import entry_for
from murmur.network.batcher import verdict_event
from murmur.network.entries import PolicyEntry, parse_entry
from murmur.network.hosts import is_this_machine
from murmur.network.policy import Policy, Verdict
from murmur.network.steps import GateSteps
from murmur.trace.events import Approval

ANSWER_SECONDS = 60
MAX_QUESTIONS = 16  # at once


class LivePolicy:
    """The policy as it stands: the manifest's, with the entries that the user has added and revoked since."""

    def __init__(self, policy: Policy, steps: GateSteps) -> None:
        self.current = self._base = policy
        self._steps = steps
        self._added: list[PolicyEntry] = []
        self._revoked: list[PolicyEntry] = []
        self._declined: set[str] = set()
        self._denied_unasked: set[str] = set()
        self._questions: dict[str, tuple[Verdict, asyncio.Task[PolicyEntry | None]]] = {}

    @property
    def waiting(self) -> list[str]:
        """The entries about which the user is being asked."""
        return list(self._questions)

    def rebase(self, policy: Policy) -> None:
        """Puts another policy in the manifest's place. The user's decisions stay."""
        self._base = policy
        self._update()

    def allow(self, entry: PolicyEntry) -> None:
        self._steps.record_approval(Approval(decision="session", entry=entry.text, source="command"))
        self._add(entry)

    def revoke(self, entry: PolicyEntry) -> None:
        """Takes an entry out, and declines it if the user is being asked about it."""
        self._steps.record_approval(Approval(decision="revoked", entry=entry.text, source="command"))
        self._added = [each for each in self._added if each != entry]
        self._revoked.append(entry)
        self._update()
        for text in self.waiting:
            if parse_entry(text) == entry:
                self._declined.add(text)
                self._questions.pop(text)[1].cancel()

    async def seek(self, denial: Verdict) -> PolicyEntry | None:
        """Asks the user about a denial, if there is anyone to ask. Returns the entry that is granted just this once.

        Those who wait for the same entry share one question.
        """
        # A closed port of this machine is nearly always a server of the sandbox's own that has yet to start.
        is_own = is_this_machine(denial.destination.host) and not denial.request
        text = entry_for(verdict_event(denial)) if self._steps.approver and not is_own else None
        if not text or text in self._declined:
            return None
        if text not in self._denied_unasked and any(fnmatchcase(text, each) for each in self._steps.harmless_denials):
            self._denied_unasked.add(text)
            return None
        if text not in self._questions:
            if len(self._questions) >= MAX_QUESTIONS:
                return None
            self._questions[text] = denial, asyncio.create_task(self._ask(parse_entry(text)))
        question = self._questions[text][1]
        await asyncio.wait([question])
        return None if question.cancelled() else question.result()

    async def close(self) -> None:
        questions = [question for _, question in self._questions.values()]
        for question in questions:
            question.cancel()
        await asyncio.gather(*questions, return_exceptions=True)
        self._questions.clear()

    async def _ask(self, entry: PolicyEntry) -> PolicyEntry | None:
        assert self._steps.approver
        answer = "unanswered"
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                answer = await self._steps.approver(entry.text)
        except TimeoutError:
            pass
        finally:
            if self._questions.pop(entry.text, None):  # or else another decision has settled it
                self._steps.record_approval(Approval(decision=answer, entry=entry.text, source="question"))
        if answer == "no":
            self._declined.add(entry.text)
        elif answer in ("session", "always"):
            self._add(entry)
        return entry if answer == "once" else None

    def _add(self, entry: PolicyEntry) -> None:
        self._added.append(entry)
        self._update()
        for text, (denial, question) in list(self._questions.items()):
            if self.current.check(denial.destination, denial.request).allowed:
                del self._questions[text]
                question.cancel()

    def _update(self) -> None:
        kept = (each for each in self._base.entries if each not in self._revoked)
        self.current = replace(self._base, entries=tuple(dict.fromkeys((*kept, *self._added))))
