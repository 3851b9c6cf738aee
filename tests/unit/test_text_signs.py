"""The passes over a text, in C, against their definitions."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pudica.validators.dumps import text

CONTROLS = [*range(7), *range(0x0E, 0x1A), *range(0x1C, 0x20)]
STARTS = st.sampled_from(text._EMBEDDED)
PIECES = (
    STARTS
    | STARTS.map(lambda s: s[:-1])
    | st.binary(max_size=40)
    | st.just(b" ")
    | st.just(b"abcd")
)


@pytest.mark.parametrize("size", [1, 15, 16, 4080, 9000])
def test_text_has_at_most_one_control_character_in_a_hundred(size):
    assert [byte for byte in range(256) if not text.is_text(bytes([byte]) * size)] == CONTROLS
    assert text.is_text(b"\1" * size + b"a" * 99 * size)
    assert not text.is_text(b"a" * (99 * size - 1) + b"\1" * size)


@pytest.mark.parametrize("portable", "01", ids=["vector", "portable"])
@given(st.lists(PIECES).map(b"".join))
def test_an_encoded_file_is_noticed_anywhere(portable, data):
    plain = (re.search(rb"(?<![A-Za-z0-9+/])" + s + rb"\S{4}", data) for s in text._EMBEDDED)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PUDICA_PORTABLE", portable)
        assert text.embeds_a_file(data) == any(plain)
