"""What `mur` writes, it can read."""

import pytest

from murmur.agent.conversation.store import MAX_READ_BYTES, ContextKey, ConversationStore, StoredTask
from murmur.agent.transcript import text_message
from murmur.artifacts.archive import Archive, pack
from murmur.artifacts.manifest import ArtifactManifest
from murmur.artifacts.package import MAX_FILES, MAX_PATH, File, Package
from murmur.errors import MurError
from murmur.manifest.document import MAX_DEPTH
from murmur.rig.recording import Recording, read_recording, write_recording
from murmur.text import MAX_JSON_DEPTH
from murmur.trace import events
from murmur.trace.encoding import MAX_LINE_BYTES, Encoder
from murmur.trace.reader import read_events


def nested(depth):
    return [nested(depth - 1)] if depth else 0


def test_an_event_that_is_too_large_or_too_deep_is_cut_and_keeps_its_figures(tmp_path):
    large = "\0" * (MAX_LINE_BYTES // 6)
    written = [
        events.ToolCall(input={"command": large}, output=large, input_bytes=7),
        events.Inference(calls=("a" * 1000,) * (MAX_LINE_BYTES // 1000)),
        events.ToolCall(input=nested(MAX_JSON_DEPTH + 1)),
        events.ToolCall(input=nested(MAX_JSON_DEPTH)),
    ]
    (tmp_path / "trace.jsonl").write_bytes(b"".join(map(Encoder().encode, written)))
    call, turn, too_deep, deep = read_events(tmp_path / "trace.jsonl")
    assert (call.input[:12], call.output[-2:], call.input_bytes) == ('{"command":"', "\0…", 7)
    assert (turn.calls[0][-2:], too_deep.input[:2], deep) == ("a…", "[[", written[-1])


def test_a_recording_that_could_not_be_read_back_does_not_replace_the_last(tmp_path):
    def recording(arguments):
        reply = {"tool_calls": [{"name": "bash", "input": arguments}]}
        return Recording.model_validate({"format": 1, "summaries": {"a": [reply]}})

    path, good = tmp_path / "case.yaml", recording({"<<": 1, "\xa0a": 2})
    write_recording(path, good)
    with pytest.raises(MurError, match=r"nothing was recorded.* nested more than"):
        write_recording(path, recording({"a": nested(MAX_DEPTH)}))
    assert read_recording(path) == good


def test_a_task_that_could_not_be_read_back_is_not_stored_and_hides_no_other(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    store, key = ConversationStore("tester", None), ContextKey("", "a")
    store.add(key, StoredTask("small", "ok", 0, None, [text_message("user", "a")]))
    with pytest.raises(MurError, match="over the limit of 32 MiB"):
        store.add(key, StoredTask("large", "ok", 0, None, [text_message("user", "a" * MAX_READ_BYTES)]))
    assert [task.task_id for task in store.read(key)] == ["small"]


def test_an_artifact_with_the_most_files_and_the_longest_paths_unpacks():
    files = {"murmur.yaml": File(b"name: a\nversion: 1"), "bin/a": File(b"", executable=True)}
    files |= {f"{number}/".ljust(MAX_PATH, "a"): File(b"") for number in range(MAX_FILES - len(files))}
    package = Package(ArtifactManifest(name="a", version="1"), files)
    assert Archive(pack(package), "any", "a.mur.zip").package.files == files
