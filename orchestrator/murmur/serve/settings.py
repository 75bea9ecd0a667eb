"""What the operator of a server chooses."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    """The options of `mur serve`, one for each flag."""

    bind: str
    port: int
    engine: str | None
    sessions: Path
    tokens: Path | None
    public_url: str | None
    max_sessions: int
    warm: int  # for each capsule
    idle_seconds: int
    drain_seconds: int
    sandboxes: bool
    images: tuple[str, ...]  # that a caller may pick for a sandbox
    database: str | None = field(repr=False)
    lease_seconds: int
    replica_address: str | None
    bucket: str | None
    remove_sent: bool
