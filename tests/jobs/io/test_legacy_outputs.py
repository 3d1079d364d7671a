"""Outputs as version 0.1.0 wrote them: with their markers, but without a recorded checksum."""

import os
import time

import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from jobs.errors import OverwriteError
from jobs.io.overwrite import OutputGuard

HEADER = (
    "id,probability,prediction,reason,mask_source,low_confidence,cut_by_frame,tiny,several_pieces,notice\n"
)
ROW = "a,0.5,1,,unet,False,False,False,False,Not a diagnosis.\n"
REPORT = "<html><head><title>Dask Performance Report</title></head>{}</html>\n"


def is_replaceable(command, path):
    try:
        OutputGuard(command).check(path)
    except OverwriteError:
        return False
    return True


@pytest.mark.parametrize(
    ("command", "text", "expected"),
    [
        ("predict", HEADER + ROW * 2, True),
        ("predict", "id,probability,prediction\na,0.5,1\n", False),
        ("predict", (HEADER + ROW).replace("\n", ",biopsy\n"), False),
        ("predict", HEADER + ROW + "checked on Monday\n", False),
        ("export", HEADER + ROW, False),
        ("performance-report", REPORT.format("extract_features"), True),
        ("performance-report", REPORT.format("another_computation"), False),
        ("performance-report", "<html>notes on extract_features</html>", False),
    ],
)
def test_text_output_is_recognized_by_content(tmp_path, command, text, expected):
    (tmp_path / "output").write_text(text)
    assert is_replaceable(command, tmp_path / "output") == expected


@pytest.mark.parametrize(
    ("tags", "expected"),
    [({"Software": "dermascale"}, True), ({"Software": "dermascale", "Comment": "GIMP"}, False), ({}, False)],
)
def test_mask_is_recognized_by_tag(tmp_path, tags, expected):
    text_chunks = PngInfo()
    for key, value in tags.items():
        text_chunks.add_text(key, value)
    Image.new("L", (4, 4)).save(tmp_path / "mask.png", pnginfo=text_chunks)
    assert is_replaceable("segment", tmp_path / "mask.png") == expected


def test_model_file_is_recognized_until_edited(tmp_path):
    path = tmp_path / "split.csv"
    path.write_text("id,split\n")
    assert not is_replaceable("train", path)
    (tmp_path / ".dermascale-train").mkdir()
    (tmp_path / ".dermascale-train" / "published").touch()
    assert is_replaceable("train", path)
    assert not is_replaceable("evaluate", path)
    (tmp_path / "methods.md").write_text("mine")
    os.utime(tmp_path / "methods.md", (0, 0))
    assert not is_replaceable("train", tmp_path / "methods.md")
    os.utime(path, (time.time() + 60, time.time() + 60))
    assert not is_replaceable("train", path)
