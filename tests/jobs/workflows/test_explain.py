import pytest
from PIL import Image

from jobs.errors import UserError
from jobs.explain import explain
from jobs.schema.results.outputs import ExplanationResult
from jobs.workflows.synthetic_data import draw_lesion


def test_explain_segments_image_and_writes_figure(tmp_path):
    Image.fromarray(draw_lesion(0, melanoma=True, width=256)[0]).save(tmp_path / "a.jpg")
    out = tmp_path / "new" / "a.png"
    result = explain(tmp_path / "a.jpg", out=out, overrides=["size=256"])
    assert [*result, "score"] == list(ExplanationResult.__annotations__)
    assert result["id"] == "a"
    assert result["mask_source"] == "unet"
    with Image.open(out) as figure:
        assert figure.size == (2400, 1260)


@pytest.mark.parametrize(
    ("out", "overwrite", "message"),
    [
        ("figure.png", False, "black"),
        ("figure.docx", False, "format"),
        ("a.png", True, "is an input"),
        ("b.png", False, "--overwrite"),
    ],
)
def test_explain_refusal_names_cause_and_writes_nothing(tmp_path, out, overwrite, message):
    for name in ("a.png", "b.png"):
        Image.new("RGB", (90, 60)).save(tmp_path / name)
    original_files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(UserError, match=message):
        explain(tmp_path / "a.png", out=tmp_path / out, overwrite=overwrite)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == original_files
