"""`mur trace pull`."""

import os
import shlex
from contextlib import closing
from functools import partial
from pathlib import Path

from murmur.a2a.access import token_from_environment
from murmur.errors import MurError, MurErrors, Notice
from murmur.locations import PROJECT_FOLDER, SESSIONS_FOLDER
from murmur.progress import Work, working
from murmur.serve.records.client import ONCE_ENDED, Listing, PullError, RecordError, RecordsClient
from murmur.serve.records.protocol import SESSION_ID
from murmur.trace.addresses import by_id, by_ordinal, traces_in
from murmur.trace.seal_key import PublicKey
from murmur_cli.printing import print_json
from murmur_cli.terminal import print_out, show_notice
from murmur_cli.trace.selection import milliseconds_ago
from murmur_cli.wording import counted


def pull_sessions(url: str, address: str | None, since: str | None, workdir: Path | None, as_json: bool) -> None:
    """Fetches the sessions that are not here yet. One that is damaged or gone does not keep back the others."""
    folder = _sessions_folder(workdir)
    pulled: list[str] = []
    errors: list[MurError] = []
    key: PublicKey | None = None
    with closing(RecordsClient(url, token_from_environment())) as client:
        wanted = _select(client, address, since)
        present = {each for each in wanted.session_ids if os.path.lexists(folder / each)}
        missing = [each for each in wanted.session_ids if each not in present]
        with working(show_notice, "pulling", Work("session", len(missing), is_steady=True)) as work:
            for session_id in missing:
                work.done = len(pulled) + len(errors)
                try:
                    key = client.pull(session_id, folder) or key
                except RecordError as error:
                    errors.append(error)
                    continue
                pulled.append(session_id)
                if not as_json:
                    print_out(str(folder / session_id))
        if not wanted.is_complete:
            errors.append(_bucket_unavailable(client))
    if as_json:
        print_json({"folder": str(folder), "pulled": pulled, "present": sorted(present), "key": key and str(key)})
    elif pulled or not errors:
        show_notice(_summary(len(pulled), len(present), key, workdir))
    if errors:
        raise MurErrors(errors)


def _sessions_folder(workdir: Path | None) -> Path:
    """Where the other commands look for sessions, when they are given the same `--workdir`."""
    if workdir is None:
        return Path(SESSIONS_FOLDER)
    return workdir / PROJECT_FOLDER if traces_in(workdir / PROJECT_FOLDER) else workdir


def _select(client: RecordsClient, address: str | None, since: str | None) -> Listing:
    if address and SESSION_ID.fullmatch(address.lower()):
        return Listing([address.lower()], is_complete=True)
    if address == "":  # most likely an unset variable, which must not quietly mean all
        raise MurError("E-TRC-002", "the session address is empty", "leave it out to pull all of your sessions")
    listing = client.listing(0 if since is None else max(0, int(milliseconds_ago(since))))
    if address is None:
        return listing
    if not listing.is_complete:  # in part of the list, the address might name another session
        raise _bucket_unavailable(client)
    if not listing.session_ids:
        raise MurError("E-TRC-002", f"you have no ended session on {client.url}", ONCE_ENDED)
    find = by_ordinal if address.startswith("@") else partial(by_id, hint=ONCE_ENDED)
    return Listing([find(address, listing.session_ids)], is_complete=True)


def _bucket_unavailable(client: RecordsClient) -> PullError:
    message = f"the bucket of {client.url} is away, so it lists only the sessions on its own disk"
    return PullError(message, "pull again later, or give a session's whole id")


def _summary(pulled: int, present: int, key: PublicKey | None, workdir: Path | None) -> Notice:
    if not pulled and not present:
        return Notice("note", "you have no ended session there", ONCE_ENDED)
    message = f"pulled {counted(pulled, 'session')}" + (f", and had {present:,} already" if present else "")
    place = f" --workdir {shlex.quote(str(workdir))}" if workdir else ""
    return Notice("note", message, f"check a seal with `mur trace verify{place} --key {key}`" if key else None)
