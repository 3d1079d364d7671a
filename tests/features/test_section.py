import pytest
from pydantic import Field, ValidationError

from features.section import CommaSeparated, Section


class ListSettings(Section):
    names: CommaSeparated[str] = Field(("a",), min_length=1)
    sizes: CommaSeparated[int] = ()


@pytest.mark.parametrize("value", ["a,b", " a , b, ", ["a", " b"], ("a", "b")])
def test_comma_separated_accepts_text_and_sequences(value):
    assert ListSettings(names=value).names == ("a", "b")


@pytest.mark.parametrize(("value", "expected"), [(5, (5,)), ("5,7", (5, 7)), ([5, 7], (5, 7)), ("", ())])
def test_comma_separated_converts_items(value, expected):
    assert ListSettings(sizes=value).sizes == expected


@pytest.mark.parametrize("value", ["", [], 5, None, {"a": "b"}])
def test_comma_separated_rejects_invalid_values(value):
    with pytest.raises(ValidationError, match="names"):
        ListSettings(names=value)
