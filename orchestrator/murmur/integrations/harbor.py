"""An environment for Harbor: `harbor run --env murmur.integrations.harbor:MurEnvironment`.

See docs/guides/frameworks.md.
"""

import asyncio
from ipaddress import ip_network
from pathlib import Path
from typing import Any

from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities, EnvironmentResourceCapabilities
from harbor.environments.definition import (
    COMPOSE_FILE_NAME,
    DOCKERFILE_NAME,
    require_agent_environment_definition,
    should_use_prebuilt_docker_image,
)
from harbor.environments.options import EnvironmentOptions
from harbor.models.task.config import NetworkMode, NetworkPolicy
from harbor.models.trial.config import ResourceMode

from murmur import AsyncSandbox, ImageInfo, MurError

SESSIONS_FOLDER = "mur"  # in a trial's own
MIB = 1 << 20
ANY_NAME = "*.*"  # the entry for the whole internet
ROOM_SECONDS = 2  # between two tries at a server that has no room


class MurEnvironmentOptions(EnvironmentOptions):
    """What `--ek` may set."""

    manifest: str | None = None
    url: str | None = None  # of a `mur serve --sandboxes`. Its token comes from MURMUR_A2A_TOKEN
    template: str | None = None


def _origin(options: MurEnvironmentOptions) -> dict[str, Any]:
    """The arguments that say what a sandbox is made from, and where."""
    return {"manifest": options.manifest, "url": options.url, "template": options.template}


def _is_own(host: str) -> bool:
    """Whether a task means its own container by one of its `allowed_hosts`. As an entry, that is the user's machine."""
    try:
        return ip_network(host).is_loopback
    except ValueError:
        return host.rpartition(".")[2] == "localhost" or host == "sandbox"


class MurEnvironment(BaseEnvironment):
    """Gives each trial a sandbox and a trace of its own."""

    options_model = MurEnvironmentOptions

    @staticmethod
    def type() -> str:
        return "mur"

    @classmethod
    def preflight(cls, kwargs: dict[str, Any] | None = None) -> None:
        """Reports a bad manifest or URL once, before any trial starts."""
        try:
            AsyncSandbox(**_origin(cls.parse_options(kwargs)))
        except MurError as error:
            raise SystemExit(f"error[{error.code}]: {error.message}\n{error.hint or ''}".strip()) from None

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(cpu_limit=True, memory_limit=True, fractional_cpus=True)

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(
            disable_internet=True,
            dynamic_network_policy=True,
            network_allowlist=True,
            network_allowlist_hostnames=True,
            network_allowlist_wildcard_hostnames=True,
            network_allowlist_ipv4_addresses=True,
            network_allowlist_ipv6_addresses=True,
            network_allowlist_ipv4_cidrs=True,
            network_allowlist_ipv6_cidrs=True,
        )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._sandbox = AsyncSandbox(**_origin(self.options))  # `start` puts the task's own in its place
        self._public = self._sandbox.allow or [ANY_NAME]
        self._image = ImageInfo("")

    def _validate_definition(self) -> None:
        if self._host_mounts:
            raise ValueError("mur does not take --mounts: list them under sandbox.mounts, and pass --ek manifest=PATH")
        require_agent_environment_definition(self.environment_dir, docker_image=self.task_env_config.docker_image)

    async def start(self, force_build: bool) -> None:
        # Here it fails this one trial. In `_validate_definition`, it would end the whole job.
        if (compose := self.environment_dir / COMPOSE_FILE_NAME).exists():
            raise ValueError(f"mur cannot run {compose}: give the task a Dockerfile, or use `--env docker`")
        name = self.task_env_config.docker_image
        is_prebuilt = should_use_prebuilt_docker_image(self.environment_dir, docker_image=name, force_build=force_build)
        arguments: dict[str, Any] = {
            **_origin(self.options),
            "image": name if is_prebuilt else None,
            "resources": self._limits(),
            "user": "root",
            "in_image": True,
            "sessions": self.trial_paths.trial_dir / SESSIONS_FOLDER,
        }
        if not self.options.url:
            # Clients are told of the proxy and the certificates only at the start, so that has every phase's entries.
            policies = self.network_policy, *self._phase_network_policies
            allow = [entry for policy in policies for entry in self._entries(policy)]
            dockerfile = None if is_prebuilt else self.environment_dir / DOCKERFILE_NAME
            self._sandbox = await AsyncSandbox(**arguments, dockerfile=dockerfile, allow=allow).start()
        elif is_prebuilt:
            self._sandbox = await self._start_when_there_is_room(arguments)
            self._public = self._sandbox.allow  # the template's, which is all that there can be
        else:
            raise ValueError("a mur server builds no image: give the task a docker_image that the server lists")
        await self._apply_network_policy(self.network_policy)
        self._image = await self._sandbox.image_info()
        await self._sandbox.exec(["mkdir", "-p", self._workdir])
        if (made := await self.ensure_dirs(self._mount_targets())) and made.return_code:
            raise RuntimeError(f"Harbor's folders cannot be made in the task's image: {made.stderr}")
        if self._image.entrypoint:  # it may start the task's servers. The arguments are those that Harbor gives it
            command = [*self._image.entrypoint, "sh", "-c", "sleep infinity"]
            await self._sandbox.spawn(command, cwd=self._image.workdir, env=self._startup_env(), user=self._image.user)
        await self._upload_environment_dir_after_start()

    async def _start_when_there_is_room(self, arguments: dict[str, Any]) -> AsyncSandbox:
        """Harbor may run more trials at once than the token's quota or the server has room for."""
        while True:
            try:
                return await AsyncSandbox(**arguments).start()
            except MurError as error:
                if error.code != "E-API-007":
                    raise
                self.logger.debug(f"waiting for a sandbox: {error.message}")
            await asyncio.sleep(ROOM_SECONDS)

    async def stop(self, delete: bool) -> None:
        await self._sandbox.close()

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        user = self._resolve_user(user)
        done = await self._sandbox.exec(
            ["bash", "-c", command],
            cwd=cwd or self._workdir,
            env=self._merge_env(env),
            timeout=timeout_sec or None,
            user=self._image.user if user is None else str(user),
        )
        if done.timed_out:  # in the words of Harbor's own environment
            raise RuntimeError(f"Command timed out after {timeout_sec} seconds")
        if callback := self._output_callback():
            for text, stream in ((done.stdout, "stdout"), (done.stderr, "stderr")):
                if text:
                    await callback(text, stream)
        return ExecResult(stdout=done.stdout, stderr=done.stderr, return_code=done.exit_code)

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        await self._sandbox.upload(source_path, target_path)

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        await self._sandbox.upload(source_dir, target_dir)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        await self._sandbox.download(source_path, target_path)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        await self._sandbox.download(source_dir, target_dir)

    async def _apply_network_policy(self, network_policy: NetworkPolicy) -> None:
        await self._sandbox.set_allow(self._entries(network_policy))

    def _entries(self, policy: NetworkPolicy) -> list[str]:
        if policy.network_mode == NetworkMode.PUBLIC:
            return self._public
        return [host for host in policy.allowed_hosts if not _is_own(host)]

    @property
    def _workdir(self) -> str:
        return self.task_env_config.workdir or self._image.workdir or "/"

    def _limits(self) -> dict[str, int]:
        """The keys of `capabilities.resources` that the task has a value for."""
        asked = {
            "cgroup_cpu_percent": (self._resource_limit_value("cpu", auto_mode=ResourceMode.LIMIT), 100),
            "cgroup_memory_bytes": (self._resource_limit_value("memory", auto_mode=ResourceMode.LIMIT), MIB),
            "workdir_max_bytes": (self._effective_storage_mb, MIB),
        }
        return {key: round(value * unit) for key, (value, unit) in asked.items() if value}
