"""The syntax of `.env`, with python-dotenv as the judge."""

import io
from pathlib import Path

from dotenv.parser import parse_stream
from hypothesis import given
from hypothesis import strategies as st

from murmur.errors import MurError
from murmur.manifest.env_file import parse_env_file

pieces = st.sampled_from(["A=", "\nB=", "\nexport ", "C = ", " #", *"xén \t\n#='\"\\"])
words = st.lists(pieces, max_size=8).map("".join)
quoted = st.tuples(st.sampled_from(["", "'", '"']), words).map(lambda each: f"D={each[0]}{each[1]}{each[0]}")


@given(st.lists(quoted | words, max_size=3).map("\n".join))
def test_a_file_means_what_it_does_to_python_dotenv(text):
    bindings = list(parse_stream(io.StringIO(text)))
    is_bad = any(each.error or (each.key and each.value is None) for each in bindings)
    try:
        variables = parse_env_file(text, Path(".env"), lambda _: None)
    except MurError:
        variables = None
    assert variables == (None if is_bad else {each.key: each.value for each in bindings if each.key})
