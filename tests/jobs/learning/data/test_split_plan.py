from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from jobs.errors import UserError
from jobs.learning.data.cohort import count_cohort, select_labeled_rows
from jobs.learning.data.holdout import save_holdout_split
from jobs.learning.data.split_plan import plan_evaluation, plan_training
from jobs.learning.splits import Split, assign_folds, make_cv_splits
from jobs.schema.targets import MELANOMA
from tests.jobs.learning.synthetic_tables import make_synthetic_store


def make_plan(store, test_store=None, split_file=None, where=None, **train_settings):
    table = store.read_table(overrides={"train": train_settings})
    test_cohort = test_store and select_labeled_rows(test_store.read_table(), where)
    return plan_training(select_labeled_rows(table, where), test_cohort, split_file, table.settings.train)


def record_holdout_ids(store, **options):
    plan = make_plan(store, **options)
    save_holdout_split(plan.holdout_split)
    return set(plan.rows["id"][plan.test_rows])


def assign_random_patients(store, patient_count, seed=0):
    patients = np.random.default_rng(seed).integers(patient_count, size=len(store.rows))
    store.rows["patients"] = [(f"north/p{patient}",) for patient in patients]


@pytest.mark.parametrize("protocol", ["holdout", "nested", "sources"])
@pytest.mark.parametrize("seed", range(3))
def test_splits_never_divide_patient_or_duplicates(tmp_path, protocol, seed):
    store = make_synthetic_store(tmp_path, 400, seed=seed)
    assign_random_patients(store, 200, seed)
    store.copy_signature(slice(30), store, slice(-30, None))
    store.rows["centre"] = np.random.default_rng(seed).choice(["a", "b", "c"], 400)
    plan = make_plan(store, protocol=protocol, seed=seed)
    splits = list(plan.outer_splits)
    for outer_split in plan.outer_splits:
        rows = outer_split.train_rows
        for inner_split in make_cv_splits(assign_folds(plan.y[rows], plan.groups[rows], 5, seed)):
            splits.append(Split(rows[inner_split.train_rows], rows[inner_split.test_rows]))
    for values in (store.rows["patients"], pd.Series(map(bytes, store.hashes))):
        for split in splits:
            assert set(values[split.train_rows]).isdisjoint(values[split.test_rows])
    assert protocol == "holdout" or sorted(plan.test_rows) == list(range(400))


@pytest.mark.parametrize("seed", range(5))
def test_holdout_is_stratified(tmp_path, seed):
    store = make_synthetic_store(tmp_path, 500, seed=seed, positive_fraction=0.1)
    assign_random_patients(store, 250, seed)
    plan = make_plan(store, seed=seed)
    assert plan.y[plan.test_rows].sum() == pytest.approx(10, abs=1)
    assert len(plan.test_rows) == pytest.approx(100, abs=4)


def test_holdout_is_stable_under_growth_relabeling_and_merges(tmp_path):
    rng = np.random.default_rng(0)
    store = make_synthetic_store(tmp_path, 600)
    store.rows["arrival"] = rng.integers(1, 5, 600)
    previous_ids = set()
    for run_number in range(1, 5):
        current_ids = record_holdout_ids(
            store.select_rows(np.flatnonzero(store.rows["arrival"] <= run_number))
        )
        assert previous_ids < current_ids
        previous_ids = current_ids
        store.rows["label"] = rng.permutation(store.rows["label"])
        for row in rng.integers(600, size=12):
            store.rows.at[row, "patients"] = (f"north/p{run_number}-{row % 4}",)
    assert len(previous_ids) == pytest.approx(120, rel=0.2)


def test_holdout_of_read_only_store_is_stable_under_growth(tmp_path):
    store = make_synthetic_store(tmp_path, 400)
    (tmp_path / "attachments").symlink_to("missing")
    assign_random_patients(store, 300)
    store.rows.loc[::2, "arrival"] = 2
    first_run = store.select_rows(np.arange(1, 400, 2))
    plan = make_plan(first_run)
    assert "read-only" in save_holdout_split(plan.holdout_split)[0]
    assert set(plan.rows["id"][plan.test_rows]) == record_holdout_ids(store) & set(first_run.rows["id"])


def test_holdout_depends_on_seed_but_not_on_filter(tmp_path):
    store = make_synthetic_store(tmp_path)
    large_ids = set(store.rows.query("area > 0.5")["id"])
    assert record_holdout_ids(store, where="area > 0.5") == record_holdout_ids(store) & large_ids
    assert record_holdout_ids(store, seed=1) != record_holdout_ids(store)


def test_test_store_overlap_is_dropped_from_training(tmp_path):
    training = make_synthetic_store(tmp_path / "training")
    test = make_synthetic_store(tmp_path / "test", 50, seed=1)
    test.copy_signature(0, training, 0)
    training.rows.at[1, "patients"] = ("north/p01",)
    test.rows.at[1, "patients"] = ("labels-0123abcd/p01",)
    training.rows.at[1, "lesions"] = training.rows.at[2, "lesions"] = ("IL_0000001",)
    training.rows.at[3, "patients"] = ("north/p02",)
    test.rows.at[3, "patients"] = ("south/p02",)
    test.rows.at[3, "id"] = training.rows.at[3, "id"]
    plan = make_plan(training, test)
    assert plan.rows["id"][plan.final_train_rows].tolist() == training.rows["id"][3:].tolist()
    assert (len(plan.test_rows), plan.dropped_counts["overlap"]) == (50, 3)
    assert count_cohort(plan.rows)["patients"] == 3
    with pytest.raises(UserError, match="All 200 training images"):
        make_plan(training, training)


def test_overlap_is_found_through_unlabeled_image(tmp_path):
    training = make_synthetic_store(tmp_path / "training")
    test = make_synthetic_store(tmp_path / "test", 50, seed=1)
    test.copy_signature(0, training, 0)
    test.rows.at[0, "label"] = pd.NA
    test.rows.at[0, "patients"] = test.rows.at[1, "patients"] = ("north/p01",)
    assert training.rows.at[0, "id"] not in set(make_plan(training, test).rows["id"])
    training_keys = select_labeled_rows(training.read_table(), None).grouping.export_keys(np.arange(200))
    plan = plan_evaluation(
        select_labeled_rows(test.read_table(), None),
        SimpleNamespace(training_keys=training_keys, target=MELANOMA),
    )
    assert plan.rows["id"].tolist() == test.rows["id"][2:].tolist()


def test_split_file_is_followed_without_dividing_groups(tmp_path):
    store = make_synthetic_store(tmp_path / "store")
    store.rows.at[0, "lesions"] = store.rows.at[100, "lesions"] = ("IL_0000001",)
    path = tmp_path / "split.csv"
    store.rows[:190].assign(split=["test"] * 40 + ["train"] * 150)[["id", "split"]].to_csv(path)
    plan = make_plan(store, split_file=path)
    assert plan.rows["id"][plan.test_rows].tolist() == store.rows["id"][:40].tolist()
    assert len(plan.final_train_rows) == 149
    assert plan.dropped_counts == {"overlap": 1, "not_in_split": 10}
