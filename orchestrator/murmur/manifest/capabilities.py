"""`capabilities`: what a capsule may reach, run and use up."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from murmur.manifest.fields import (
    AllowEntry,
    CommandName,
    Count,
    InnerPath,
    InvalidValueError,
    NonBlankText,
    OneOrMany,
    Section,
    Text,
)

MIB = 1 << 20
GIB = 1 << 30
PEERS_KEY = ("capabilities", "network", "peers")
MAX_ALLOW_ENTRIES = 5000  # a name takes two sockets in the sandbox, and all of them must fit in one frame


class Peer(Section):
    """One entry of `capabilities.network.peers`: another agent that this one may call.

    A URL alone is its short form.
    """

    url: NonBlankText = Field(examples=["localhost:52222"])
    token: Text | None = Field(None, repr=False)

    @model_validator(mode="before")
    @classmethod
    def _from_url(cls, data: Any) -> Any:
        return {"url": data} if isinstance(data, str) else data


class NetworkGrant(Section):
    """`capabilities.network`: the destinations that commands may reach, and the peers that the agent may call."""

    allow: OneOrMany[AllowEntry] = Field(default=[], max_length=MAX_ALLOW_ENTRIES)
    peers: dict[str, Peer] = Field(default_factory=dict)
    unix_sockets: Any = None


class Shell(Section):
    """`capabilities.shell`: the commands that the model is offered as tools, and their environment."""

    allow: OneOrMany[CommandName] = Field(examples=["[bash]"])
    baseline_env: OneOrMany[NonBlankText] = Field(default=[])
    strip_env: OneOrMany[NonBlankText] = Field(default=[])
    interpreter_runtime: Any = None
    staged_runtime: Any = None

    @model_validator(mode="after")
    def _offers_a_tool(self) -> Self:
        if not self.allow:
            raise InvalidValueError("is empty", "name a command, such as bash, or remove `shell`", key=("allow",))
        return self


class Env(Section):
    """`capabilities.env`: the host's variables that tool artifacts are given."""

    allow: OneOrMany[NonBlankText] = Field(default=[])


class Filesystem(Section):
    """`capabilities.filesystem`: the part of the workdir that the capsule sees, and the paths that are read-only."""

    scope: InnerPath = "."
    read_only: OneOrMany[InnerPath] = Field(default=[])
    workdir_exec: Any = None


class Resources(Section):
    """`capabilities.resources`: the limits on processes, memory, CPU and disk.

    Those on one process or file have no default. Sanitizers, JVMs and browsers reserve far more than they use.
    """

    max_processes: Count = 4096
    max_open_files: Count | None = None
    max_file_size_bytes: Count | None = None
    cpu_seconds: Count | None = None
    memory_bytes: Count | None = None
    cgroup_memory_bytes: Count = 4 * GIB
    cgroup_pids_max: Count = 4096
    cgroup_cpu_percent: Count = 200
    cgroup_io_bytes_per_sec: Count = 100 * MIB
    workdir_max_bytes: Count = 10 * GIB

    @property
    def process_limit(self) -> int:
        """The limit on processes: the lower of two keys, but a default never overrules a key that was written."""
        written = self.model_fields_set & {"max_processes", "cgroup_pids_max"}
        return min((int(getattr(self, name)) for name in written), default=self.max_processes)


class Limits(Section):
    """`capabilities.limits`: how long one command or hook may run."""

    deadline_seconds: Count = 600
    memory_bytes: Any = None
    table_elements: Any = None
    instances: Any = None

    @property
    def written_deadline(self) -> int | None:
        """The deadline for a user's own command, if the manifest sets one.

        The default is only for a model's commands: a build takes as long as it takes.
        """
        return self.deadline_seconds if "deadline_seconds" in self.model_fields_set else None


class Capabilities(Section):
    """`capabilities`: all that a capsule is granted. A key typed `Any` is accepted, but has no effect here."""

    network: NetworkGrant = Field(default_factory=NetworkGrant.model_construct)
    shell: Shell | None = None
    env: Env = Field(default_factory=Env.model_construct)
    filesystem: Filesystem = Field(default_factory=Filesystem.model_construct)
    resources: Resources = Field(default_factory=Resources.model_construct)
    limits: Limits = Field(default_factory=Limits.model_construct)
    containment: Literal["advisory", "scoped", "sealed"] | None = None
    spawn: Any = None
    harness: Any = None
    peer_fetch: Any = None
    plan: Any = None
