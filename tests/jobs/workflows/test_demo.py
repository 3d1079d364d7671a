import pytest

from jobs.demo import demo
from jobs.errors import OverwriteError
from jobs.workflows.demo import write_demo_lesions
from jobs.workflows.synthetic_data import write_lesions


def test_rerun_keeps_unchanged_images_and_extends_labels(tmp_path):
    write_lesions(tmp_path, 1)
    image_path = tmp_path / "images" / "DRAWN_0000000.jpg"
    modification_time = image_path.stat().st_mtime_ns
    write_demo_lesions(tmp_path, 2, overwrite=False)
    assert image_path.stat().st_mtime_ns == modification_time
    assert (tmp_path / "labels.csv").read_text().splitlines()[1:] == ["DRAWN_0000000,1", "DRAWN_0000001,0"]


@pytest.mark.parametrize("relative_path", ["labels.csv", "masks/DRAWN_0000000_segmentation.png"])
def test_edited_file_requires_overwrite(tmp_path, relative_path):
    write_demo_lesions(tmp_path, 1, overwrite=False)
    path = tmp_path / relative_path
    original = path.read_bytes()
    path.write_bytes(original + b"edit\n")
    with pytest.raises(OverwriteError, match="--overwrite"):
        write_demo_lesions(tmp_path, 1, overwrite=False)
    write_demo_lesions(tmp_path, 1, overwrite=True)
    assert path.read_bytes() == original


def test_demo_refuses_directory_with_user_images(tmp_path):
    (tmp_path / "lesions").mkdir()
    (tmp_path / "lesions" / "patient.jpg").write_bytes(b"image")
    with pytest.raises(OverwriteError, match="did not generate"):
        demo(out=tmp_path, overwrite=True)
    assert [path.name for path in tmp_path.rglob("*.*")] == ["patient.jpg"]
