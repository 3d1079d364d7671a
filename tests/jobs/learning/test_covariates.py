import numpy as np
import pandas as pd
import pytest

from jobs.errors import UserError
from jobs.learning.covariates import append_covariates, build_covariate_warnings
from jobs.learning.data.leakage import fit_covariates
from jobs.learning.splits import RowLabels
from jobs.settings.archive import LabelSettings

ROW_COUNT = 200
Y = (np.arange(ROW_COUNT) % 5 == 0).astype(int)
LABELS = RowLabels(Y, np.arange(ROW_COUNT), np.zeros_like(Y), 2)
AGES = np.random.default_rng(0).integers(20, 70, ROW_COUNT) + 15 * Y


def fit_columns(**columns):
    return fit_covariates(
        list(columns), pd.DataFrame(columns).astype(str), LABELS, LabelSettings(label="result")
    )


def test_covariates_encode_synonyms_spellings_and_missing_and_unseen_values():
    covariates = fit_columns(age=AGES, sex=["male", "Female ", "M", "male"] * 50)
    metadata = pd.DataFrame(
        {"age_approx": ["45,5", "85+", "NA", "old", 30], "Gender": ["F", "MALE", "unknown", "other", None]}
    )
    inputs = append_covariates(np.zeros((5, 1), np.float32), covariates, metadata)
    assert [column for covariate in covariates for column in covariate.columns] == [
        "covariates.age",
        "covariates.sex=female",
        "covariates.sex=male",
    ]
    np.testing.assert_array_equal(inputs[:, 1], [45.5, 85, np.nan, np.nan, 30])
    assert inputs[:, 2:].tolist() == [[1, 0], [0, 1], *[[0.25, 0.75]] * 3]
    warnings = "\n".join(build_covariate_warnings(covariates, metadata))
    for phrase in (
        "'age' is missing for 1 of 5",
        "number ('old')",
        "'sex' is missing for 2",
        "training ('other')",
    ):
        assert phrase in warnings
    with pytest.raises(UserError, match=r"'sex' is not a metadata column .*age_approx"):
        append_covariates(inputs, covariates, metadata[["age_approx"]])


@pytest.mark.parametrize(
    "name",
    [
        *(
            "dx",
            "dx_type",
            "Diagnosis Confirm Type",
            "diagnosis_3",
            "iddx_1",
            "mel_thick_mm",
            "mel_new",
            "MEL",
        ),
        *("benign_malignant", "target", "concomitant_biopsy", "class_folder", "lesion_id", "result"),
    ],
)
def test_outcome_column_is_refused_by_name(name):
    with pytest.raises(UserError, match="reveals the label"):
        fit_columns(**{name: AGES})


@pytest.mark.parametrize(
    "name", ["family_hx_mm", "age_at_diagnosis", "previous_biopsy", "clin_size_long_diam_mm"]
)
def test_history_column_is_accepted(name):
    assert fit_columns(**{name: AGES})[0].name == name


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.where(Y, "b", "a"), "alone predicts a class .* AUC 1.00"),
        (AGES + 50 * Y, "alone predicts a class"),
        (np.where(Y & (AGES > 60), AGES.astype(str), ""), "that have a value are of one class"),
        ([f"note {index}" for index in range(ROW_COUNT)], "200 different values"),
        (["same"] * ROW_COUNT, "fewer than two values"),
    ],
)
def test_column_is_refused_by_its_values(values, message):
    with pytest.raises(UserError, match=message):
        fit_columns(remark=values)
