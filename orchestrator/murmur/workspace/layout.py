"""Where a session's files are, on the host and in its sandbox."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from murmur.errors import MurError
from murmur.ids import new_id
from murmur.locations import PROJECT_FOLDER, SESSIONS_FOLDER
from murmur.manifest.capsule import Capsule
from murmur.trace.seal import SEAL_FOLDER

WORKSPACE = PurePosixPath("/workspace")
SESSION_MOUNT = PurePosixPath("/.murmur")  # for a session's folder that is not in the workdir
HOME_FOLDER = ".capsule-home"
OUT_FOLDER = "out"
LOGS_FOLDER = SEAL_FOLDER
SKILLS_FOLDER = ".skills"
SKILLS_MOUNT = PurePosixPath("/run/murmur/skills")  # the same in each session, since the model is told it


@dataclass(frozen=True)
class Layout:
    """The host paths of one session: its workdir, its own folder, and the scope in which commands start."""

    session_id: str
    workdir: Path
    folder: Path  # the session's own: its records, its home and its result
    scope: str = "."
    # A second folder that gets the trace. `mur undo` needs the session's own folder to be inside a user's workdir.
    trace_copy: Path | None = None
    has_skills: bool = False

    @classmethod
    def plan(
        cls, capsule: Capsule, workdir: Path | None, *, start_empty: bool = False, session_id: str | None = None
    ) -> "Layout":
        """Chooses a new session's id and paths, and creates nothing.

        With no `workdir`, the session's folder is the workdir, or with `start_empty` a new folder in that.
        """
        session_id, scope = session_id or new_id("ses"), capsule.manifest.capabilities.filesystem.scope
        has_skills = any(artifact.runtime == "skill" for artifact in capsule.manifest.artifacts)
        if workdir is None:
            folder = (capsule.sessions or capsule.folder / SESSIONS_FOLDER).resolve() / session_id
            return cls(session_id, folder / WORKSPACE.name if start_empty else folder, folder, scope, None, has_skills)
        if not workdir.is_dir():
            problem = "is not a folder" if workdir.exists() else "not found"
            raise MurError("E-IO-001", f"the workdir {workdir} {problem}", "--workdir takes a folder that exists")
        workdir = workdir.resolve()
        folder = workdir / PROJECT_FOLDER / session_id
        elsewhere = capsule.sessions and capsule.sessions.resolve() / session_id
        return cls(session_id, workdir, folder, scope, None if elsewhere == folder else elsewhere, has_skills)

    @property
    def has_user_folder(self) -> bool:
        """Whether the workdir is a folder of the user's, rather than one made for this session."""
        return not self.workdir.is_relative_to(self.folder)

    @property
    def subfolders(self) -> list[str]:
        """The folders that a session's own starts with."""
        return [HOME_FOLDER, LOGS_FOLDER, OUT_FOLDER, *([SKILLS_FOLDER] if self.has_skills else [])]

    @property
    def cwd(self) -> Path:
        return self.workdir / self.scope

    def inside(self, path: Path) -> PurePosixPath:
        """Translates a host path in the workdir, or in the session's folder, to its path in the sandbox."""
        if path.is_relative_to(self.workdir):
            return WORKSPACE / path.relative_to(self.workdir)
        return SESSION_MOUNT / path.relative_to(self.folder)
