from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from benchmarks.stability import fit_table
from features.families import build_recipe, get_columns
from features.registry import DEFAULT_FAMILIES
from features.settings import FeatureSettings
from jobs.learning.estimators import stack
from jobs.learning.estimators.candidate import fit_candidate
from jobs.learning.estimators.classifiers import TrainingData
from jobs.learning.estimators.stability import NO_ENTRY, StabilityTable, build_stabilizer, find_table_indices
from jobs.learning.search.grids import build_candidates
from jobs.learning.splits import RowLabels
from jobs.settings.training import TrainSettings

COLUMN_COUNT = 200
CAMERA_DIRECTION = np.tile([1.0, -1.0], COLUMN_COUNT // 2)
COLUMN_UNITS = np.logspace(-2, 3, COLUMN_COUNT)


def make_rows(y, camera_offsets, rng):
    """Make rows with a weak signal in every column, which each row's camera moves in one direction."""
    x = rng.standard_normal((len(y), COLUMN_COUNT)) + 0.25 * y[:, None]
    return ((x + camera_offsets[:, None] * CAMERA_DIRECTION) * COLUMN_UNITS).astype(np.float32)


def make_table():
    rng = np.random.default_rng(0)
    originals = make_rows(np.zeros(100), np.zeros(100), rng)
    copies = originals + rng.standard_normal((100, 1)) * CAMERA_DIRECTION * COLUMN_UNITS
    names = [f"color.{index}" for index in range(COLUMN_COUNT)]
    return fit_table(names, np.stack([originals, copies], axis=1, dtype=np.float32), rank=2)


def test_stack_ignores_a_camera_that_is_confounded_with_the_label(monkeypatch):
    table = make_table()
    monkeypatch.setattr(stack, "load_stability_table", lambda: table)
    rng = np.random.default_rng(1)
    y = np.arange(300) % 2
    training_x = make_rows(y, 0.3 * y, rng)
    test_x = make_rows(y, rng.standard_normal(300), rng)
    candidate = build_candidates(table.names.tolist(), TrainSettings(models=["stack"]))["stack"][0]
    candidate = replace(candidate, stability_indices=np.arange(COLUMN_COUNT))
    labels = RowLabels(y, np.arange(300), np.zeros(300, int), 2)

    def measure_auc(**parameters):
        scorer = fit_candidate(replace(candidate, parameters=parameters), training_x, labels, np.arange(300))
        return roc_auc_score(y, scorer(test_x))

    assert measure_auc() > measure_auc(robustness=0) + 0.05


def test_stabilizer_shrinks_only_movements_of_columns_with_an_entry():
    table = make_table()
    indices = np.append(np.arange(COLUMN_COUNT), NO_ENTRY)
    stabilizer = build_stabilizer(table, indices, np.append(1 / COLUMN_UNITS, 1), strength=1)
    rows = np.float32([np.append(CAMERA_DIRECTION, 2), np.append(np.ones(COLUMN_COUNT), 2)])
    camera_row, signal_row = stabilizer(rows)
    assert np.linalg.norm(camera_row[:-1]) < 0.5 * np.linalg.norm(signal_row[:-1])
    assert (camera_row[-1], signal_row[-1]) == pytest.approx((2, 2))


def test_only_handcrafted_columns_are_down_weighted():
    names = np.array(["color.a", "weights@0.67.crop_inside_000"])
    table = StabilityTable(
        names, deviations=np.ones(2), instabilities=np.full(2, 0.75), loadings=np.zeros((1, 2))
    )
    stabilizer = build_stabilizer(table, np.arange(2), np.ones(2), strength=1)
    assert stabilizer(np.ones((1, 2), np.float32))[0] == pytest.approx([0.5, 1])


def test_table_measures_instability_against_the_spread_between_images():
    values = np.random.default_rng(0).standard_normal((500, 2, 3), np.float32)
    values[:, 1, 0] = values[:, 0, 0]
    values[:, :, 2] = np.nan
    assert fit_table(["a", "b", "c"], values).instabilities == pytest.approx([0, 1, 0], abs=0.1)


def test_shipped_table_covers_the_default_columns():
    settings = FeatureSettings()
    families = [*DEFAULT_FAMILIES, "embedding"]
    columns = [column for family in families for column in get_columns(family, settings)]
    indices = find_table_indices(columns, {family: build_recipe(family, settings) for family in families})
    assert NO_ENTRY not in indices


@pytest.mark.parametrize(
    ("family", "changes", "has_entry"),
    [
        ("embedding_copy", {}, True),
        ("embedding", {"identity": {"weights": "other"}}, False),
        ("embedding", {"settings": {"depth": 1.0}}, False),
        ("plugin", {}, False),
    ],
)
def test_embedding_entries_belong_to_one_network(family, changes, has_entry):
    recipe = build_recipe("embedding", FeatureSettings()) | changes
    (index,) = find_table_indices([f"{family}.crop_inside_000"], {family: recipe})
    assert (index != NO_ENTRY) == has_entry


def test_unknown_and_rare_diagnoses_join_the_most_common_one_of_their_class():
    sizes = [30, 20, 19, 50, 25, 5]
    y = np.repeat([0, 0, 0, 0, 1, 1], sizes)
    diagnoses = np.repeat([4, 2, 3, -1, -1, -1], sizes)
    expected = np.repeat([1, 0, 1, 1, 2, 2], sizes)
    np.testing.assert_array_equal(stack.assign_subclasses(y, diagnoses), expected)


def test_outputs_by_diagnosis_hold_when_a_rare_diagnosis_becomes_common():
    centers = np.zeros((3, 20), np.float32)
    centers[1:, :2] = [[-1.5, 0], [1.5, 1.5]]

    def make_data(sizes, seed):
        diagnoses = np.repeat(np.arange(3), sizes)
        x = centers[diagnoses] + np.random.default_rng(seed).standard_normal((sum(sizes), 20), np.float32)
        y = (diagnoses == 0).astype(int)
        rows = np.arange(len(y))
        return TrainingData(x, y, np.ones(len(y)), rows, np.zeros(20, int), seed=0, diagnoses=diagnoses)

    training = make_data([150, 100, 250], seed=0)
    test = make_data([300, 300, 0], seed=1)
    scores = stack.fit_stack(training)(test.x)
    binary_scores = stack.fit_stack(training, by_diagnosis=False)(test.x)
    assert scores.shape == binary_scores.shape
    assert roc_auc_score(test.y, scores) > roc_auc_score(test.y, binary_scores) + 0.03


def test_stack_rejects_negative_robustness():
    data = TrainingData(np.eye(2), np.arange(2), np.ones(2), np.arange(2), np.zeros(2, int), seed=0)
    with pytest.raises(ValueError, match="robustness=-1"):
        stack.fit_stack(data, robustness=-1)
