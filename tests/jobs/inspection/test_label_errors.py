from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from jobs.inspection.label_errors import predict_out_of_fold, rank_labels
from jobs.inspection.labeled_sample import select_labeled_rows
from jobs.settings.loading import load_settings


def rank_rows(x, y, groups, **overrides):
    settings = load_settings(None, overrides)
    table = SimpleNamespace(
        settings=settings,
        recipes={},
        columns=[f"color.{index}" for index in range(x.shape[1])],
        read_matrix=lambda rows: x[rows].astype(np.float32),
    )
    labeled = select_labeled_rows(pd.Series(y).astype(str), pd.Series(groups), settings.train)
    return rank_labels(pd.Series(labeled.index), labeled, predict_out_of_fold(table, labeled))


@pytest.mark.parametrize("class_count", [2, 3])
def test_wrong_labels_rank_first_inside_and_outside_sample(class_count, monkeypatch):
    monkeypatch.setattr("jobs.inspection.label_errors._READ_CHUNK_SIZE", 70)
    y = np.arange(240) % class_count
    x = np.random.default_rng(0).standard_normal((240, 6)) + 6 * np.eye(6)[y]
    wrong_rows = np.arange(0, 240, 41)
    y[wrong_rows] = (y[wrong_rows] + 1) % class_count
    ranking = rank_rows(x, y, np.arange(240), **{"train.search_rows": 120})
    assert set(ranking["id"][:6]) == set(wrong_rows)
    assert 3 < ranking["suspected"].sum() <= 6


def test_copies_do_not_confirm_their_own_wrong_label():
    groups = np.repeat(np.arange(60), 4)
    y = groups % 2
    x = np.random.default_rng(0).standard_normal((60, 100))[groups] + y[:, None]
    y[:4] = 1
    assert set(rank_rows(x, y, groups).query("suspected")["id"]) == {0, 1, 2, 3}


def test_rare_class_is_not_suspected_for_being_rare():
    x = np.random.default_rng(0).standard_normal((300, 6))
    assert not rank_rows(x, np.arange(300) % 20 == 0, np.arange(300))["suspected"].any()
