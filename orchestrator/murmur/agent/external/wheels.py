"""Fetches an agent from its maker's own wheel, once, with pip and so by the user's pip settings."""

import asyncio
import re
import shutil
import sys
import tempfile
import zipfile
from contextlib import ExitStack
from pathlib import Path

from murmur.agent.external.presets import Preset, Wheel
from murmur.disk import lock_folder
from murmur.errors import MurError, Notice, Notify, io_error
from murmur.locations import murmur_home
from murmur.progress import BYTES, Work, working
from murmur.text import stderr_tail
from murmur.threads import in_thread

LOCK_POLL_SECONDS = 0.2

_PARTIAL = ".partial-"


def wheel_cache(wheel: Wheel) -> Path:
    """The folder that has a subfolder for each platform that the agent was fetched for."""
    return murmur_home() / "cache" / "agents" / wheel.project


async def fetch(preset: Preset, platform: str, notify: Notify) -> Path:
    """The folder of the agent for a wheel's platform tag. Raises MurError if it is not there, and cannot be fetched."""
    cache = wheel_cache(preset.wheel)
    if (folder := cache / platform).is_dir():
        return folder
    try:
        with ExitStack() as held:
            cache.mkdir(parents=True, exist_ok=True)
            await _lock(cache, held)
            if not folder.is_dir():  # another run may have fetched it meanwhile
                for left in cache.glob(f"{_PARTIAL}*"):
                    shutil.rmtree(left, ignore_errors=True)
                partial = Path(
                    held.enter_context(
                        tempfile.TemporaryDirectory(prefix=_PARTIAL, dir=cache, ignore_cleanup_errors=True)
                    )
                )
                notify(
                    Notice(
                        "note", f"fetching {preset.title} from the wheel {preset.wheel.project}; later runs reuse it"
                    )
                )
                with working(notify, f"downloading {preset.title}", Work(BYTES, is_steady=True)) as work:
                    archive = await _download(preset, platform, partial, work)
                with working(notify, f"unpacking {preset.title}"):
                    (await in_thread(lambda: _unpack(archive, preset.wheel, partial))).rename(folder)
    except OSError as error:
        raise io_error(error, f"keep {preset.title} in {cache}") from None
    return folder


async def _lock(folder: Path, held: ExitStack) -> None:
    """Waits for the lock without a thread, which could not be cancelled."""
    while True:
        try:
            held.enter_context(lock_folder(folder, wait=False))
            return
        except BlockingIOError:
            await asyncio.sleep(LOCK_POLL_SECONDS)


async def _download(preset: Preset, platform: str, folder: Path, work: Work) -> Path:
    options = ["--no-deps", "--only-binary=:all:", f"--platform={platform}", "--progress-bar=raw", "--no-input"]
    pip = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "pip", "download", "--disable-pip-version-check", *options),
        *(f"--dest={folder}", preset.wheel.project),
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    assert pip.stdout
    last = ""
    try:
        async for line in pip.stdout:
            if progress := re.fullmatch(rb"Progress (\d+) of (\d+)\s*", line):
                work.done, work.total = int(progress[1]), int(progress[2])
            else:
                last = line.decode(errors="replace").strip() or last
        await pip.wait()
    finally:
        if pip.returncode is None:
            pip.kill()
            await pip.wait()
    if pip.returncode or not (archive := next(folder.glob("*.whl"), None)):
        hint = f"check your pip settings, or put a Linux build of {preset.title} on your PATH or in the image"
        raise MurError("E-RUN-016", f"cannot fetch {preset.title} for {platform}{stderr_tail(last)}", hint)
    return archive


def _unpack(archive: Path, wheel: Wheel, folder: Path) -> Path:
    """Unpacks the agent's folder, and returns its path. The sandbox's user may differ from ours, so all may read it."""
    try:
        with zipfile.ZipFile(archive) as opened:
            opened.getinfo(f"{wheel.folder}/{wheel.program}")
            opened.extractall(folder, [name for name in opened.namelist() if name.startswith(f"{wheel.folder}/")])
    except (zipfile.BadZipFile, KeyError):
        raise MurError("E-RUN-016", f"{archive.name} does not hold {wheel.program}", "update mur") from None
    for path in (folder / wheel.folder, *(folder / wheel.folder).rglob("*")):
        path.chmod(0o755)
    return folder / wheel.folder
