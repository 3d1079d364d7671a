import pytest

from jobs.io.spreadsheet import escape_formula


@pytest.mark.parametrize("text", ["=1", " =1", "\t1", "-1+1", "+1e3x", "@a", "-1\n=2"])
def test_escape_formula_prefixes_apostrophe(text):
    assert escape_formula(text) == f"'{text}"


@pytest.mark.parametrize("value", ["-3.5", "+1e3", "a=b", -1, None])
def test_escape_formula_keeps_numbers_and_plain_text(value):
    assert escape_formula(value) == value
