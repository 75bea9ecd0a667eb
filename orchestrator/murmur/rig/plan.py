"""Loads `rig.yaml` with the manifests and scripts that it names, and checks them all before anything runs."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from murmur.a2a.access import TOKEN_FORM
from murmur.a2a.peers import Peer, full_url
from murmur.drivers.script import Script, read_script
from murmur.errors import MurError, MurErrors, Notify
from murmur.links import real_path
from murmur.locations import SESSIONS_FOLDER
from murmur.manifest.capabilities import PEERS_KEY
from murmur.manifest.capsule import Capsule, load_capsule
from murmur.manifest.document import Document, Key, read_document
from murmur.manifest.validation import unknown_keys, validate
from murmur.manifest.variables import ENV_FILE, UnsetVariableError, expand, read_variables
from murmur.rig.schema import Case, RigFile, Substitute

RIG_FILE = "rig.yaml"
QUEUE_DEPTH = 100  # a manifest's default of 1 would turn away the third of a member's callers


@dataclass(frozen=True)
class RigPlan:
    """A rig that has been loaded and checked: its file, and the capsules and scripts that the file names."""

    file: RigFile
    document: Document = field(repr=False)
    variables: Mapping[str, str] = field(repr=False)
    capsules: Mapping[str, Capsule]
    scripts: Mapping[str, Script]  # by the path that the rig gives

    @property
    def folder(self) -> Path:
        return self.document.path.absolute().parent

    @property
    def workdir(self) -> Path:
        return self.folder / SESSIONS_FOLDER

    @property
    def first_member(self) -> str:
        return next(iter(self.file.members))

    def recording_path(self, case: Case) -> Path:
        return self.document.path.with_suffix(".recordings") / f"{case.slug}.yaml"

    def script(self, substitute: Substitute) -> Script | None:
        return (
            Script.model_construct(replies=substitute.replies)
            if substitute.replies
            else self.scripts.get(substitute.script or "")
        )

    def remote(self, name: str) -> Peer:
        """Returns the address and token of a `url` member.

        Its variables are expanded only now, when a run needs them.
        """
        url, token = self._expand(name, "url"), self._expand(name, "token")
        try:
            full_url(url)
        except ValueError as error:
            raise self._error(name, "url", str(error), "write https://agent.example.com, and any `token`") from None
        if not TOKEN_FORM.fullmatch(token):
            raise self._error(name, "token", "holds a space or a character that is not ASCII", "copy it again")
        return Peer(url, token or None)

    def _expand(self, name: str, key: str) -> str:
        try:
            return expand(getattr(self.file.members[name], key) or "", self.variables).strip()
        except UnsetVariableError as unset:
            hint = f"export {unset.name}, or put it in the {ENV_FILE} file beside the rig"
            raise self._error(name, key, f"the variable {unset.name} is not set", hint) from None

    def _error(self, name: str, key: str, problem: str, hint: str) -> MurError:
        return MurError("E-MAN-003", f"{self.document.place(('members', name, key))}: {problem}", hint)


def load_rig(path: Path, notify: Notify) -> RigPlan:
    """Loads a rig from its file, or from its folder. Raises MurError, with a line and a fix, for a mistake in it."""
    path = path / RIG_FILE if path.is_dir() else path
    document = read_document(path, hint="name a rig's file, or its folder")
    if isinstance(document.data, dict) and "members" not in document.data and {"name", "version"} <= set(document.data):
        hint = f"name it in a {RIG_FILE}, as in `members: {{worker: {path}}}`"
        raise MurError("E-MAN-001", f"{path} is a capsule's manifest, not a rig", hint)
    # In a manifest these are warnings. Here a misspelt check would be a test that cannot fail.
    if unknown := list(unknown_keys(RigFile, document)):
        raise MurErrors([MurError("E-MAN-003", each.message.removesuffix(", ignored"), each.hint) for each in unknown])
    file, variables = validate(RigFile, document), read_variables(path.with_name(ENV_FILE), notify)

    capsules, scripts = {}, {}
    for name, member in file.members.items():
        if member.manifest:
            with _named_at(document, ("members", name, "manifest")):
                capsule = load_capsule(path.parent / os.path.expanduser(member.manifest), notify)
            capsule = replace(capsule, variables={**variables, **capsule.variables})
            capsules[name] = _as_member(capsule, name, member.calls, notify)
    for key, substitute in _substitutes(file):
        if substitute.script and substitute.script not in scripts:
            with _named_at(document, (*key, "script")):
                scripts[substitute.script] = read_script(path.parent / os.path.expanduser(substitute.script), notify)
    plan = RigPlan(file, document, variables, capsules, scripts)
    for capsule in capsules.values():
        _check_mounts(capsule, plan)
    return plan


def _substitutes(file: RigFile) -> Iterator[tuple[Key, Substitute]]:
    yield from ((("members", name), member) for name, member in file.members.items())
    for index, case in enumerate(file.cases):
        yield from ((("cases", index, "given", name), condition) for name, condition in case.given.items())


@contextmanager
def _named_at(document: Document, key: Key) -> Iterator[None]:
    """Reports a missing file at the line of the rig that names it."""
    try:
        yield
    except MurError as error:
        if error.code != "E-IO-001":
            raise
        hint = "it is a path from the rig's folder"
        raise MurError(error.code, f"{document.place(key)}: {error.message}", hint) from None


def _check_mounts(capsule: Capsule, plan: RigPlan) -> None:
    """Raises MurError if a mount would let a capsule change the rig's inputs, or read another's `.env`.

    A session protects only the files that its own manifest names.
    """
    rig, manifests = plan.document.path, [each.document.path for each in plan.capsules.values()]
    inputs = [rig, *(each for each in manifests if each.resolve() != capsule.document.path.resolve())]
    inputs += [rig.parent / os.path.expanduser(script) for script in plan.scripts]
    inputs += [plan.recording_path(case) for case in plan.file.cases]
    folders = [plan.folder, *(each.folder for each in plan.capsules.values())]
    env_files = {real_path(folder / ENV_FILE) for folder in folders} - {real_path(capsule.folder / ENV_FILE)}
    for index, mount in enumerate(capsule.manifest.sandbox.mounts):
        key, source = ("sandbox", "mounts", index), capsule.path(mount.source).resolve()
        for path in inputs if mount.writable else ():
            if any(each.resolve().is_relative_to(source) for each in (path, path.parent)):
                problem = f"would let the capsule change {path}, which the rig's next run trusts"
                raise capsule.error("E-CAP-002", key, problem, "mount a folder that does not hold it")
        for env_file in sorted(env_files):
            if os.path.exists(env_file) and not env_file.is_dir() and env_file.is_relative_to(source):
                hint = "mount a folder that does not hold it, or export its variables and remove it"
                raise capsule.error("E-CAP-002", key, f"would show {env_file} to the capsule", hint)


def _as_member(capsule: Capsule, name: str, calls: list[str], notify: Notify) -> Capsule:
    lifecycle = capsule.manifest.lifecycle
    if lifecycle.task_acceptance == "none":
        problem = "is none, and a member of a rig gets its tasks as messages"
        raise capsule.error("E-MAN-003", ("lifecycle", "task_acceptance"), problem, "remove it")
    for peer in capsule.manifest.capabilities.network.peers:
        if peer not in calls:
            notify(capsule.warning((*PEERS_KEY, peer), f"is left out, since it is not in the rig's `calls` of {name}"))
    depth = lifecycle.queue_depth if "queue_depth" in lifecycle.model_fields_set else QUEUE_DEPTH
    return capsule.amended(name=name).amended(
        "lifecycle", task_acceptance="queue", after_task="sleep", queue_depth=depth
    )
