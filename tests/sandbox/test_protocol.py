import ast
import sys
from pathlib import Path

import pytest

from murmur.engines.bootstrap import MODULES
from murmur_sandbox import protocol
from murmur_sandbox.protocol import FROM_RUNTIME, Frame, Kind, ProtocolError, read_message


@pytest.mark.parametrize(
    "payload",
    [
        b"",
        b"\xff",
        b"7",
        b"[]",
        b"[[]]",
        b"[" * 100_000,
        b'["Run"]',
        b'["Started"]',
        b'["Started", 1]',
        b'["Accepted", true]',
    ],
    ids=lambda payload: repr(payload[:20]),
)
def test_a_message_of_the_wrong_shape_is_a_protocol_error(payload):
    with pytest.raises(ProtocolError):
        read_message(Frame(Kind.MESSAGE, 1, payload), FROM_RUNTIME)


def test_the_runtime_is_sent_whole_and_is_python_3_9_with_only_the_standard_library():
    sources = list(Path(protocol.__file__).parent.glob("*.py"))
    assert {path.stem for path in sources} == {"__init__", "boot", "ferry", "netlock", *MODULES}
    for path in sources:
        nodes = list(ast.walk(ast.parse(path.read_text(), feature_version=(3, 9))))
        names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        names += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
        assert {name.split(".")[0] for name in names} <= {*sys.stdlib_module_names, "murmur_sandbox"}
