import pandas as pd
import pytest

from features.quality import QUALITY_FLAGS
from jobs.errors import ConfigError
from jobs.table.filters import evaluate_filter

ROWS = pd.DataFrame(
    {
        "id": ["ISIC_1", "ISIC_2", "local-3", "local-4"],
        "label": pd.array([1, 0, None, 1], "Int8"),
        "width": [600, 1200, 3000, 600],
        "height": [450, 1200, 1000, 450],
        "mask_source": ["given", "unet", "unet", "given"],
        "confidence": [None, 0.95, 0.5, None],
    }
).assign(**dict.fromkeys(QUALITY_FLAGS, False) | {"tiny": [False, False, True, False]})
METADATA = pd.DataFrame(
    {
        "age": ["17", "18", "", "70.5"],
        "sex": ["female", "male", "", "female"],
        "biopsy": ["True", "false", "", "TRUE"],
        "code": ["001", "002", "3", "unknown"],
        "date": ["2019-05-01", "2021-01-01", "", "2018-01-01"],
        "note": ["a & b", "`c`", "@sum", "it's"],
        "class": ["x", "y", "x", "y"],
        "Asymmetry\n(0/1/2)": ["2", "0", "2", "1"],
        "depth_\N{MICRO SIGN}m": ["1", "2", "3", "4"],
    },
    dtype=str,
)


@pytest.mark.parametrize(
    ("where", "expected_indices"),
    [
        ("not flagged", [0, 1, 3]),
        ("not flagged and age >= 18", [1, 3]),
        ("mask_source == 'given' or confidence > 0.9", [0, 1, 3]),
        ("label == 1", [0, 3]),
        ("label != 1", [1, 2]),
        (" age > 17 & sex == 'female'\n| ~(width < 3000)", [2, 3]),
        ("17 < age <= 18", [1]),
        ("age != 18", [0, 2, 3]),
        ("not age > 17", [0, 2]),
        ("age > -1", [0, 1, 3]),
        ("age == '17'", [0]),
        ("age in (17, 70.5)", [0, 3]),
        ("sex not in ['male', 'female']", [2]),
        ("sex == ['male']", [1]),
        ("'male' == sex", [1]),
        ("sex == ''", [2]),
        ("sex.isna() or age.isnull()", [2]),
        ("confidence.notna()", [1, 2]),
        ("biopsy", [0, 3]),
        ("not biopsy", [1]),
        ("biopsy == True", [0, 3]),
        ("biopsy != True", [1, 2]),
        ("code == '002'", [1]),
        ("code == 3", [2]),
        ("date < '2020'", [0, 3]),
        ("note in ['a & b', '`c`', '@sum', \"it's\"]", [0, 1, 2, 3]),
        ("`class` == 'x'", [0, 2]),
        ("`Asymmetry (0/1/2)` == 2", [0, 2]),
        ("`Asymmetry\n(0/1/2)` == 2", [0, 2]),
        ("depth_\N{MICRO SIGN}m == 4", [3]),
        ("width == height", [1]),
        ("abs(width / height - 1) > 0.5", [2]),
        ("width < 9 ** 9 ** 9", [0, 1, 2, 3]),
        ("age.between(17, 18)", [0, 1]),
        ("id.isin(['local-3'])", [2]),
        ("id.str.startswith(('ISIC', 'other'))", [0, 1]),
        ("id.str.contains('isic', case=False)", [0, 1]),
        ("id.str.lower() == 'isic_2'", [1]),
    ],
)
def test_filter_selects_expected_rows(where, expected_indices):
    matches = evaluate_filter(where, ROWS, METADATA)
    assert matches.dtype == bool
    assert ROWS.index[matches].tolist() == expected_indices


@pytest.mark.parametrize(
    "where",
    [
        "id.to_csv('x.txt')",
        "id.to_csv('x.txt') == 1",
        "id.values.tofile('x.txt')",
        "id.str.contains(id.to_json('x.txt'))",
        "id.str.repeat(3) == 'x'",
        "open('x.txt', 'w')",
        "id.__class__ == 1",
        "id[0] == 'x'",
        "[name for name in id]",
        "(lambda: tiny)()",
        "(copy := tiny)",
        "f'{id}' == id",
    ],
)
def test_filter_refuses_everything_but_comparison(where, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match="can only compare"):
        evaluate_filter(where, ROWS, METADATA)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("sex == female", r"Put text in quotes\. The columns are: .*Asymmetry \(0/1/2\)"),
        ("age", "is not a condition"),
        ("age and tiny", "age is not a condition"),
        ("age >", "is invalid"),
        ("age = 18", "is invalid"),
        ("age > @limit", "is invalid"),
        ("code > 2", "only one of them is text"),
        ("`class` * 1000000000000 == 'x'", "`class` is not numeric"),
        ("1 == 1", "needs a column"),
        ("id.str.contains('(')", "cannot be evaluated"),
        pytest.param("not " * 5000 + "tiny", "--where", id="deep nesting"),
    ],
)
def test_invalid_filter_names_cause(where, message):
    with pytest.raises(ConfigError, match=message):
        evaluate_filter(where, ROWS, METADATA)
