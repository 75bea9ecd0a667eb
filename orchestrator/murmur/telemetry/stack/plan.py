"""Reads the stack's Compose file into typed values, with the user's overrides applied."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import yaml
from pydantic import Field

from murmur.errors import MurError, Notify
from murmur.locations import bundled_folder
from murmur.manifest.config import read_settings
from murmur.manifest.fields import NonBlankText, Section, Switch
from murmur.manifest.variables import expand
from murmur.network.hosts import parse_port
from murmur.telemetry.endpoints import TRACES_PATH, Endpoint

Port = Annotated[int, Field(gt=0, le=65535)]

STACK_LABEL = "murmur.stack"

# By the port inside the container: the setting that moves it on the host.
PORT_SETTINGS = {4318: "otlp_port", 3200: "tempo_port", 3000: "grafana_port"}
_HEALTH = {"tempo": (3200, "/ready"), "grafana": (3000, "/api/health")}


class Observe(Section):
    """The `observe` section of config.yaml. Each key but `autostart` overrides a variable of the Compose file."""

    autostart: Switch = True
    stack: NonBlankText | None = None
    tempo_image: NonBlankText | None = None
    grafana_image: NonBlankText | None = None
    otlp_port: Port | None = None
    tempo_port: Port | None = None
    grafana_port: Port | None = None


class _Settings(Section):
    observe: Observe = Field(default_factory=Observe)


@dataclass(frozen=True)
class Container:
    """One service of the Compose file, with all that is needed to create its container."""

    service: str
    name: str
    image: str
    command: tuple[str, ...]
    environment: Mapping[str, str]
    labels: Mapping[str, str]
    ports: Mapping[int, tuple[str, int]]  # by the port inside: the host's address and port
    volumes: Mapping[str, str]  # by name: the path inside
    files: Mapping[str, bytes]  # by the path inside

    @property
    def url(self) -> str:
        return f"http://localhost:{self.ports[_HEALTH[self.service][0]][1]}"

    @property
    def health(self) -> tuple[str, int, str]:
        """The address, port and path that answer 200 once it is ready."""
        inner, path = _HEALTH[self.service]
        return *self.ports[inner], path


@dataclass(frozen=True)
class StackPlan:
    """The stack as it should run: its name, its network and its two containers."""

    name: str
    network: str
    tempo: Container
    grafana: Container
    autostart: bool

    @property
    def containers(self) -> tuple[Container, Container]:
        return self.tempo, self.grafana

    @property
    def otlp_port(self) -> int:
        return self.tempo.ports[4318][1]

    @property
    def collector(self) -> Endpoint:
        return Endpoint.parse(f"http://localhost:{self.otlp_port}{TRACES_PATH}")


def plan_stack(notify: Notify) -> StackPlan:
    """Plans the stack from the Compose file, config.yaml and the environment. Raises MurError for a bad setting."""
    # Only the global file: a cloned repository must not choose an image that runs outside any sandbox.
    settings = read_settings(_Settings, notify, project=None).observe
    compose = _expanded(yaml.safe_load((bundled_folder("compose") / "compose.yaml").read_bytes()), _variables(settings))
    tempo, grafana = (_container(service, compose) for service in _HEALTH)
    ports = [port for each in (tempo, grafana) for _, port in each.ports.values()]
    if len(set(ports)) < len(ports):
        hint = f"give each of observe.{{{','.join(PORT_SETTINGS.values())}}} its own"
        raise MurError("E-MAN-003", f"the stack's ports are not all different: {ports}", hint)
    return StackPlan(
        tempo.labels[STACK_LABEL], compose["networks"]["default"]["name"], tempo, grafana, settings.autostart
    )


def _variables(settings: Observe) -> dict[str, str]:
    variables = {}
    for key, setting in settings.model_dump(exclude={"autostart"}).items():
        name = f"MURMUR_{key.upper()}"
        value = variables[name] = os.environ.get(name, "").strip() or str(setting or "")
        if value and key == "stack" and not re.fullmatch("[a-z0-9][a-z0-9_-]{0,62}", value):
            raise MurError("E-MAN-003", f"the stack's name is {value!r}", "use lower-case letters, digits, - and _")
        if value and key in PORT_SETTINGS.values():
            try:
                parse_port(value)
            except ValueError:
                raise MurError("E-MAN-003", f"{name} is {value!r}", "set it to a port from 1 to 65535") from None
    return variables


def _expanded(value: Any, variables: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _expanded(inner, variables) for key, inner in value.items()}
    if isinstance(value, list):
        return [_expanded(inner, variables) for inner in value]
    return expand(value, variables) if isinstance(value, str) else value


def _container(service: str, compose: dict[str, Any]) -> Container:
    entry = compose["services"][service]
    ports = [port.split(":") for port in entry["ports"]]
    mounts = [volume.split(":")[:2] for volume in entry["volumes"]]
    named = compose["volumes"]
    return Container(
        service=service,
        name=entry["container_name"],
        image=entry["image"],
        command=tuple(entry.get("command", ())),
        environment=entry.get("environment", {}),
        labels=entry["labels"],
        ports={int(inner): (address, int(outer)) for address, outer, inner in ports},
        volumes={named[source]["name"]: target for source, target in mounts if source in named},
        files={
            target: (bundled_folder("compose") / source).read_bytes()
            for source, target in mounts
            if source not in named
        },
    )
