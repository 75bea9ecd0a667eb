"""`mur trace verify` and `mur trace key`."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from murmur.errors import MurError, io_error
from murmur.trace.seal import CHECKSUM_BYTES
from murmur.trace.seal_key import MAX_KEY_FILE_BYTES, PRIVATE_LABEL, PUBLIC_LABEL, PublicKey, existing_key, own_key
from murmur.trace.verification import Verdict, verify
from murmur_cli.printing import print_json, print_lines
from murmur_cli.terminal import print_out
from murmur_cli.wording import counted

EXIT_CODES = {"verified": 0, "failed": 1, "unsealed": 3}
MAX_SHOWN = 50


def print_key(as_json: bool) -> None:
    key = str(PublicKey.of(own_key()))
    if as_json:
        print_json({"key": key})
    else:
        print_out(key)


def print_verdict(trace: Path, keys: Sequence[str], as_json: bool) -> int:
    """Checks a session against these keys, or with none against the user's own. Returns the exit code."""
    own = None if keys else existing_key()
    verdict = verify(trace, [PublicKey.of(own)] if own else list(map(_given_key, keys)))
    seal = verdict.seal
    session_id = seal.statement.session_id if seal and not verdict.problems else trace.parent.resolve().name
    if as_json:
        about = {"session_id": session_id, "path": str(trace), "status": verdict.status, "key": seal and str(seal.key)}
        print_json(about | {"problems": list(map(asdict, verdict.problems))})
    else:
        print_lines(iter([f"{verdict.status}: {session_id}", *(f"  {line}" for line in _details(verdict))]))
    return EXIT_CODES[verdict.status]


def _details(verdict: Verdict) -> list[str]:
    if problems := verdict.problems:
        lines = [f"{each.file}: {each.detail}" for each in problems[:MAX_SHOWN]]
        if len(problems) > MAX_SHOWN:
            lines.append(f"and {len(problems) - MAX_SHOWN:,} more, which --json lists")
        if problems[0].kind == "other_key":
            lines.append("if it was run elsewhere, pass --key with what `mur trace key` prints there")
        return lines
    if seal := verdict.seal:
        said = seal.statement
        parts = f"{counted(len(said.line_checksums) // CHECKSUM_BYTES, 'event')} and {counted(len(said.blobs), 'blob')}"
        return [f"{parts} are as they were sealed by {seal.key}"]
    if verdict.is_running:
        return ["it is still running, and is sealed when it ends"]
    return ["nothing was checked: it was interrupted, is older than seals, or has lost its seal"]


def _given_key(given: str) -> PublicKey:
    """The key that `--key` gives, as its text or in a file. The error never quotes it: it may be a private one."""
    text = given
    if given.strip() and not given.strip().startswith((PUBLIC_LABEL, PRIVATE_LABEL)):
        try:
            with open(given, "rb") as file:
                text = file.read(MAX_KEY_FILE_BYTES).decode(errors="replace")
        except OSError as error:
            raise io_error(error, f"read {given}", "--key takes what `mur trace key` prints, or a file of it") from None
    try:
        return PublicKey.parse(text)
    except ValueError:
        problem = "is a private key, which should not be passed on" if PRIVATE_LABEL in text else "is not a public key"
        raise MurError("E-TRC-003", f"--key {problem}", "give it what `mur trace key` prints") from None
