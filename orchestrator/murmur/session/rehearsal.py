"""The checks of a launch that need no engine."""

from collections.abc import Callable

from murmur.a2a.peers import declared_peers
from murmur.artifacts.resolve import local_faults
from murmur.drivers.builtin import driver_name
from murmur.drivers.script import read_script, script_path
from murmur.engines.build_context import copied_paths
from murmur.errors import MurError, Notice, Notify
from murmur.manifest.capsule import Capsule, MissingVariableError
from murmur.manifest.model import model_settings
from murmur.manifest.support import check_support
from murmur.session.conversation.prompt import system_prompt
from murmur.session.credentials import secret_warnings
from murmur.session.files.views import declared_views
from murmur.telemetry.endpoints import manifest_endpoint

# These depend on the machine or on what is installed, so the manifest itself may be right.
_AT_LAUNCH_ONLY = ("E-IO-001", "E-RUN-")


def rehearse(capsule: Capsule, notify: Notify) -> None:
    """Raises for a fault of the manifest's. What a launch would lack here and now is a warning."""
    check_support(capsule, notify, launching=False)
    for check in launch_checks(capsule, notify):
        try:
            check()
        except MurError as error:
            if not isinstance(error, MissingVariableError) and not error.code.startswith(_AT_LAUNCH_ONLY):
                raise
            notify(_refusal(error))
    for fault in local_faults(capsule, notify):  # of other files, which may be yet to be written or built
        notify(_refusal(fault))


def launch_checks(capsule: Capsule, notify: Notify) -> list[Callable[[], object]]:
    """Each raises the MurError that a launch would."""
    inference, dockerfile = capsule.manifest.inference, capsule.manifest.sandbox.dockerfile
    checks: list[Callable[[], object]] = [
        lambda: model_settings(capsule),
        lambda: system_prompt(capsule),
        lambda: declared_views(capsule),
        lambda: declared_peers(capsule),
        lambda: manifest_endpoint(capsule),
        lambda: list(map(notify, secret_warnings(capsule))),
    ]
    if not inference or inference.choice:
        checks.append(lambda: driver_name(capsule))
    if inference and inference.is_scripted:
        checks.append(lambda: read_script(script_path(capsule), notify))
    if dockerfile:
        checks.append(lambda: copied_paths(capsule.path(dockerfile)))
    return checks


def _refusal(error: MurError) -> Notice:
    return Notice("warning", f"{error.message}; `mur run` will be refused", error.hint)
