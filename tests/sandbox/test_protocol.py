import ast
import subprocess
import sys
from pathlib import Path

import pytest

from murmur.engines.bootstrap import MODULES
from murmur_sandbox import protocol
from murmur_sandbox.protocol import REPORTS, Frame, Kind, ProtocolError, read_report


@pytest.mark.parametrize(
    "payload",
    [
        b"",
        b"\xff",
        b"\0",
        b"Run",
        b"Started",
        b"Started\0\xff",
        b"Dialed\0",
        b"Accepted\0",
        b"Accepted\0-1",
        b"Accepted\0 1",
        b"Accepted\0" + b"9" * 19,
        b"Accepted\0" + b"1\0" * 2,
        b"Ready\0" + b"2\0" * 2,
    ],
    ids=lambda payload: repr(payload[:20]),
)
def test_a_message_of_the_wrong_shape_is_a_protocol_error(payload):
    with pytest.raises(ProtocolError):
        read_report(Frame(Kind.MESSAGE, 1, payload), REPORTS)


def test_the_runtime_is_sent_whole_and_is_python_3_9_with_only_the_standard_library():
    sources = list(Path(protocol.__file__).parent.glob("*.py"))
    assert {path.stem for path in sources} == {"__init__", "boot", "netlock", *MODULES}
    for path in sources:
        nodes = list(ast.walk(ast.parse(path.read_text(), feature_version=(3, 9))))
        names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        names += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
        assert {name.split(".")[0] for name in names} <= {*sys.stdlib_module_names, "murmur_sandbox"}


def test_the_runtime_loads_no_module_that_would_slow_its_start():
    program = "import sys; sys.path[:0] = sys.argv[1:]; import murmur_sandbox.runtime; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-I", "-S", "-c", program, Path(protocol.__file__).parents[1]])
    assert b"murmur_sandbox.relay" in loaded.split()
    assert not {b"json", b"re", b"typing", b"threading"} & set(loaded.split())
