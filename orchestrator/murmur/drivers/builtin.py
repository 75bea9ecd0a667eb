"""Opens the driver that a manifest names. Only that driver's code is imported."""

from murmur.drivers.messages import Driver
from murmur.errors import Notify
from murmur.manifest.capsule import Capsule
from murmur.manifest.model import model_settings
from murmur.manifest.support import DRIVERS


def driver_name(capsule: Capsule) -> str:
    """The name of the capsule's driver. Raises MurError unless it is a known one, declared under `artifacts`."""
    inference = capsule.manifest.inference
    if not inference or not inference.choice:
        hint = "add an `inference` block; `mur init` writes an example"
        raise capsule.error("E-RUN-004", ("inference",), "is absent, and a WASM script does not run here", hint)
    name = inference.choice.artifact
    key = ("inference", "driver" if inference.driver else "provider", "artifact")
    if name not in DRIVERS:
        raise capsule.error("E-RUN-006", key, f"{name} is not a driver", f"write one of {', '.join(DRIVERS)}")
    if not capsule.manifest.find_artifact(name):
        hint = f'add `- {{name: {name}, version: "1.0.0", runtime: driver}}` under artifacts'
        raise capsule.error("E-RUN-006", key, f"{name} is not declared in artifacts", hint)
    return name


def open_driver(capsule: Capsule, notify: Notify) -> Driver:
    name, inference = driver_name(capsule), capsule.manifest.inference
    settings = model_settings(capsule)
    if settings is None:
        from murmur.drivers.script import ScriptDriver, read_script, script_path

        model = capsule.expand(("inference", "model"), (inference and inference.model) or "scripted")
        return ScriptDriver(read_script(script_path(capsule), notify), model)

    from murmur.drivers.choice import choose_api
    from murmur.drivers.http import HttpDriver

    return HttpDriver(choose_api(name, settings), settings, notify)
