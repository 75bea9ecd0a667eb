"""What `trace.retain` reads when a session ends, among many that it keeps."""

import json
import time

import pytest

from murmur.manifest.schema import TraceRetention
from murmur.workspace import session_index
from murmur.workspace.retention import apply_retention
from murmur.workspace.snapshots.history import take_first, traces_with_snapshots
from murmur.workspace.snapshots.store import Store

KEPT = 40


@pytest.fixture
def end_session(tmp_path, monkeypatch):
    """Records a session in the workdir `project`, applies its retention, and returns its folder."""
    monkeypatch.setenv("HOME", str(tmp_path))
    numbers, now = iter(range(1000)), int(time.time() * 1000)

    def end_session(capsule="tester"):
        folder = tmp_path / "project/.murmur" / f"ses_{now:012x}{next(numbers):020x}"
        folder.mkdir(parents=True)
        (folder / "trace.jsonl").write_text(json.dumps({"event_type": "session_start", "capsule_name": capsule}) + "\n")
        take_first(tmp_path / "project", folder.name, {".murmur"})
        apply_retention(folder, capsule, TraceRetention(max_sessions=KEPT), pytest.fail)
        return folder

    return end_session


def spy(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(arguments) or real(*arguments))
    return calls


def test_the_sessions_that_stay_are_not_read_again(end_session, tmp_path, monkeypatch):
    other, *sessions = end_session("other"), *(end_session() for _ in range(KEPT))
    reads, sweeps = spy(monkeypatch, session_index, "read_events"), spy(monkeypatch, Store, "_used_by")
    sessions += [end_session() for _ in range(10)]
    assert {trace.parent for (trace,) in reads} == {*sessions[:10], *sessions[KEPT:]}
    assert len(sweeps) == 2
    assert sorted(other.parent.iterdir()) == [other, *sessions[10:]]
    assert [trace.parent for trace in traces_with_snapshots(tmp_path / "project")] == [other, *sessions[10:]]


def test_a_damaged_index_is_made_anew(end_session, tmp_path):
    first, second, *_ = (end_session() for _ in range(KEPT))
    (index,) = tmp_path.glob(".murmur/retention/*")
    index.write_text('{"ses_')
    end_session()
    assert (first.exists(), second.exists()) == (False, True)
