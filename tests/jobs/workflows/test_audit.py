import json
import re
from dataclasses import replace

import cv2
import numpy as np
import pandas as pd
import pytest

from jobs.audit import audit
from jobs.erase import erase
from jobs.errors import UserError
from jobs.report.audit_text import format_audit_result
from jobs.schema.annotation import Annotation
from jobs.workflows.synthetic_data import draw_lesion
from tests.jobs.store.synthetic_store import COLUMNS, SyntheticImage, add_images

HOSTILE_TEXT = '=cmd|"<script>alert(1)</script>'


def make_lesion(seed, melanoma=None, image_id=None, **metadata):
    rgb, mask = draw_lesion(seed, melanoma=False, width=192)
    values = np.random.default_rng(seed).standard_normal(len(COLUMNS), np.float32) + 3 * bool(melanoma)
    annotation = Annotation(melanoma=melanoma, metadata=metadata)
    return SyntheticImage(image_id or f"image{seed}", rgb, mask, values, annotation)


def mirror_image(image, image_id):
    return replace(image, id=image_id, rgb=image.rgb[:, ::-1].copy(), mask=image.mask[:, ::-1].copy())


def read_csv(directory, name):
    return pd.read_csv(directory / f"{name}.csv")


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    directory = tmp_path_factory.mktemp("audit")
    images = [
        make_lesion(seed, seed % 2 == 0, **{HOSTILE_TEXT: HOSTILE_TEXT * (seed % 2), "sex": "female"})
        for seed in range(36)
    ]
    images[3] = replace(images[3], rgb=cv2.GaussianBlur(images[3].rgb, (0, 0), 3))
    images[4] = replace(images[4], values=images[4].values - 3)
    images.append(mirror_image(images[1], "mirrored"))
    images.append(replace(images[2], id=HOSTILE_TEXT, annotation=Annotation(melanoma=False)))
    add_images(directory / "store", images)
    # An equal ID in another store is another image.
    test_images = [mirror_image(images[5], "test"), make_lesion(99, image_id="image6")]
    add_images(directory / "test", test_images, with_features=False)
    (directory / "split.csv").write_text("id,split\nimage1,train\nmirrored,test\nimage7,test\n")
    result = audit(
        store=directory / "store",
        out=directory / "out",
        test_store=directory / "test",
        split=directory / "split.csv",
    )
    return directory / "out", result


def test_planted_faults_are_listed(audited):
    out, result = audited
    escaped_id = f"'{HOSTILE_TEXT}"
    groups = read_csv(out, "duplicates").groupby("group")["id"].agg(set).tolist()
    overlap = read_csv(out, "overlap")[["boundary", "test_id", "training_id"]].to_numpy().tolist()
    assert groups == [{"image2", escaped_id}, {"image1", "mirrored"}]
    assert set(read_csv(out, "label_conflicts")["id"]) == {"image2", escaped_id}
    assert overlap == [["split", "mirrored", "image1"], ["test_store", "test", "image5"]]
    assert read_csv(out, "doubtful").query("flag == 'blurred'")["id"].tolist() == ["image3"]
    assert set(read_csv(out, "label_scores")["id"][:2]) == {"image4", escaped_id}
    assert result["shortcuts"][0]["column"] == HOSTILE_TEXT
    assert result["skipped"] == {}
    assert json.loads((out / "audit.json").read_text()) == result


def test_page_is_offline_and_escaped(audited):
    page = (audited[0] / "audit.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert set(re.findall(r'(?:src|href)="(data:|#|.)', page)) == {"data:", "#"}
    assert read_csv(audited[0], "shortcuts")["column"][0] == f"'{HOSTILE_TEXT}"


def test_erase_names_audit_of_either_store(audited):
    out = audited[0]
    for store, image_id in (("store", "image9"), ("test", "test")):
        (traces,) = erase(image_id, store=out.parent / store, dry_run=True)["models"]
        assert (traces["directory"], traces["command"]) == (str(out.resolve()), "audit")


def test_single_ingested_image_explains_skipped_sections(tmp_path):
    add_images(tmp_path / "store", [make_lesion(1)], with_features=False)
    result = audit(store=tmp_path / "store", out=tmp_path / "out")
    assert result["findings"] == []
    assert set(result["skipped"]) == {"overlap", "label_conflicts", "label_errors", "shortcuts"}
    assert "No image has current features" in format_audit_result(result)
    assert (tmp_path / "out/audit.html").read_text().count("Not computed.") == 4
    assert read_csv(tmp_path / "out", "label_scores").empty


def test_page_lists_are_truncated_and_csv_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr("jobs.report.audit_page.MAX_GROUP_COUNT", 1)
    monkeypatch.setattr("jobs.report.audit_page.MAX_FLAGGED_IMAGE_COUNT", 2)
    images = [make_lesion(index // 8, image_id=f"{index}{'x' * 5000}") for index in range(12)]
    add_images(tmp_path / "store", images)
    audit(store=tmp_path / "store", out=tmp_path / "out")
    page = (tmp_path / "out/audit.html").read_text()
    # All synthetic rows have one mask hash.
    assert read_csv(tmp_path / "out", "doubtful")["flag"].tolist() == ["repeated_mask"] * 12
    assert page.count("<img") == 6 + 2
    assert "and 2 more" in page
    assert "x" * 100 not in page
    assert len(read_csv(tmp_path / "out", "duplicates")) == 12


def test_invalid_input_writes_nothing(tmp_path):
    add_images(tmp_path / "store", [make_lesion(1)])
    (tmp_path / "split.csv").write_text("id,split\nimage1,train\n")
    with pytest.raises(UserError, match="names no test image"):
        audit(store=tmp_path / "store", out=tmp_path / "out", split=tmp_path / "split.csv")
    assert not (tmp_path / "out").exists()
    (tmp_path / "doubtful.csv").write_text("notes")
    with pytest.raises(UserError, match="--overwrite"):
        audit(store=tmp_path / "store", out=tmp_path)
