import pytest

from jobs.errors import SourceError
from jobs.learning.data.split_file import SplitFile, read_split_file


@pytest.mark.parametrize(
    "text",
    [
        "id,split\na,train\n007,test\n=b,val\ngone,test\n",
        "My split\r\n\r\nSet;Image\r\nTraining;A.JPG\r\n TEST ;7\r\nval;'=b\r\ntest;gone\r\nTotal;4\r\n",
    ],
)
def test_read_split_file_accepts_spreadsheet_variants(tmp_path, text):
    path = tmp_path / "split.csv"
    path.write_text(text, encoding="utf-8-sig", newline="")
    expected = SplitFile({"a": False, "007": True, "=b": False}, unmatched_row_count=1)
    assert read_split_file(path, ["a", "007", "=b", "c"]) == expected


def test_read_split_file_normalizes_unicode(tmp_path):
    path = tmp_path / "split.csv"
    path.write_text("id,split\nMu\u0308ller,test\n", encoding="utf-8")
    assert read_split_file(path, ["M\u00fcller"]) == SplitFile({"M\u00fcller": True}, unmatched_row_count=0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,train\n", "needs a header"),
        ("id,split\na,1\n", "the split of a is '1'"),
        ("id,split\na,train\na,test\n", "both training and test"),
        ("id,split\nz,train\n", "none of the store's images"),
        ("id,split\n7,train\n", "could be 007 or 07"),
    ],
)
def test_read_split_file_rejects_ambiguous_file(tmp_path, text, message):
    path = tmp_path / "split.csv"
    path.write_text(text)
    with pytest.raises(SourceError, match=message):
        read_split_file(path, ["a", "007", "07"])
