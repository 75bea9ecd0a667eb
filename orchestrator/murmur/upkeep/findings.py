"""The results of `mur doctor`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Literal

from murmur.errors import MurError, MurErrors, Notice, io_error
from murmur.secrets import Secrets

Subject = Literal["manifest", "keys", "home", "engine", "image", "sandbox", "ports"]
Verdict = Literal["ok", "note", "warning", "failed"]

# For an error that brings no hint of its own.
_FIXES: dict[Subject, str] = {
    "manifest": "correct that key or file; docs/reference/manifest.md describes each key",
    "keys": "set it again, in the environment or in .env",
    "home": "make it a folder of your own, on a disk with room, or set HOME to another",
    "engine": "repair it, or choose another with MURMUR_ENGINE",
    "image": "check sandbox.image, sandbox.dockerfile and MURMUR_IMAGE",
    "sandbox": "check the `sandbox` section and capabilities.resources, or choose another engine with MURMUR_ENGINE",
    "ports": "free the port, or choose another",
}


@dataclass(frozen=True)
class Finding:
    """One line of `mur doctor`'s report, with the fix if there is one."""

    subject: Subject
    verdict: Verdict
    message: str
    fix: str | None = None

    def masked(self, secrets: Secrets) -> "Finding":
        return replace(self, message=secrets.mask(self.message), fix=self.fix and secrets.mask(self.fix))


@dataclass
class Check:
    """Collects the findings about one subject. A repeated message is kept once."""

    subject: Subject
    findings: list[Finding] = field(default_factory=list)

    def has_message(self, message: str) -> bool:
        return any(finding.message == message for finding in self.findings)

    def ok(self, message: str) -> None:
        """Records a success, unless something about this subject has already failed."""
        if all(finding.verdict != "failed" for finding in self.findings):
            self._add("ok", message)

    def notify(self, notice: Notice) -> None:
        if notice.level != "progress":
            self._add(notice.level, notice.message, notice.hint)

    def warn(self, error: MurError) -> None:
        self._add("warning", error.message, error.hint)

    def fail(self, error: MurError) -> None:
        for each in error.errors if isinstance(error, MurErrors) else [error]:
            self._add("failed", each.message, each.hint or _FIXES[self.subject])

    @contextmanager
    def catching_errors(self) -> Iterator[None]:
        """Records a MurError or an OSError from the body as a failure, so that later checks still run."""
        try:
            yield
        except MurError as error:
            self.fail(error)
        except OSError as error:
            self.fail(io_error(error, f"check {error.filename or 'the ' + self.subject}"))

    def _add(self, verdict: Verdict, message: str, fix: str | None = None) -> None:
        if not self.has_message(message):
            self.findings.append(Finding(self.subject, verdict, message, fix))
