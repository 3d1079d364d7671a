"""Runs docs/tutorial.md, on generated images and, where they are present, on the real ones."""

import re
import shutil

import pandas as pd
import pytest

from docs.update_tutorial import PAGE_PATH, STEP_PATTERN, run_tutorial
from jobs.workflows.synthetic_data import write_lesions

AUC_PATTERN = re.compile(r"^ +AUC +(\d\.\d+)", re.MULTILINE)


def list_aucs(page):
    return [float(auc) for auc in AUC_PATTERN.findall(page)]


def copy_real_images(real_data, directory):
    """Copy every third image of both collections, with its mask and its table row."""
    for name in ("isic2017", "isic2020"):
        source = real_data / f"{name}-small"
        ids = {path.stem[:12] for path in sorted((source / "images").iterdir())[::3]}
        for path in source.glob("*/*"):
            if path.stem[:12] in ids:
                (directory / name / path.parent.name).mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, directory / name / path.relative_to(source))
        for path in source.glob("*.csv"):
            table = pd.read_csv(path, dtype=str)
            table[table.iloc[:, 0].isin(ids)].to_csv(directory / name / path.name, index=False)


def test_every_code_block_has_output():
    page = PAGE_PATH.read_text("utf-8")
    outputs = [step["output"] for step in STEP_PATTERN.finditer(page)]
    assert len(outputs) == len(re.findall(r"^```(?:sh|python)$", page, re.MULTILINE))
    assert all(outputs)


@pytest.mark.slow
def test_tutorial_runs_on_generated_images(tmp_path):
    write_lesions(tmp_path / "isic2017", 90, width=160)
    table_path = write_lesions(tmp_path / "isic2020", 60, seed=1000, width=128) / "labels.csv"
    patient_ids = [f"IP_{225 + index:03d}" for index in range(60)]
    pd.read_csv(table_path).assign(patient_id=patient_ids, age_approx=50).to_csv(table_path, index=False)
    page = run_tutorial(tmp_path)
    assert len(list_aucs(page)) == 3
    assert min(list_aucs(page)) > 0.7
    assert "Recalibrated on 25 images" in page
    assert len(pd.read_csv(tmp_path / "local-test" / "predictions.csv")) == 35
    assert (tmp_path / "lesion-explained.png").stat().st_size > 0


@pytest.mark.slow
@pytest.mark.real_data
def test_tutorial_shows_scores_of_real_images(real_data, tmp_path):
    copy_real_images(real_data, tmp_path)
    assert list_aucs(run_tutorial(tmp_path)) == pytest.approx(
        list_aucs(PAGE_PATH.read_text("utf-8")), abs=0.01
    )
