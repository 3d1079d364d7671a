from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from jobs.learning.estimators.scaling import fit_scaling
from jobs.learning.inference.batch_shift import measure_batch_shift
from jobs.learning.inference.recovery import get_detector
from jobs.learning.scorers import Chain, Columns, Kernel, Linear, Neighbours, SideBySide, Stretch
from tests.jobs.learning.inference.test_novelty import COLUMNS, draw_rows, fit_on

TRAINING_ROWS = draw_rows(400, seed=1)
SCALING = fit_scaling(TRAINING_ROWS, np.arange(400))
SCALED = SCALING(TRAINING_ROWS)


def make_format_1_model(name, scorer):
    # The reversal makes the scorer's column indices differ from those of the model.
    classifier = SimpleNamespace(scorer=Chain((SCALING, Chain((Columns(np.arange(66)[::-1]), scorer)))))
    return SimpleNamespace(
        extras={},
        classifier=classifier,
        columns=COLUMNS,
        input_columns=COLUMNS,
        training_summary={"model": {"name": name}},
    )


def make_member(transform):
    return Chain((transform, Kernel(transform(SCALED[:, ::-1]), "laplace", 1.0), Linear(np.ones(400), 0.0)))


STACK = SideBySide(
    (
        make_member(Columns(np.arange(6))),
        make_member(Columns(np.arange(6, 66))),
        make_member(Chain((Columns(np.arange(66)), Stretch(np.full(66, 0.1))))),
    )
)


@pytest.mark.parametrize(
    ("name", "scorer"), [("stack", STACK), ("knn", Neighbours(SCALED[:, ::-1], np.ones(400), 5))]
)
def test_detector_from_kept_rows_equals_saved_detector(name, scorer):
    x = draw_rows(50, seed=2)
    recovered = get_detector(make_format_1_model(name, scorer))
    np.testing.assert_allclose(recovered.compute_novelty(x), fit_on(TRAINING_ROWS).compute_novelty(x))


@pytest.mark.parametrize(("name", "scorer"), [("logistic", Linear(np.ones(66), 0.0)), ("rbf_network", STACK)])
def test_model_without_training_rows_flags_only_extreme_images(name, scorer):
    detector = get_detector(make_format_1_model(name, scorer))
    x = draw_rows(500, seed=2)
    assert len(detector.reference) == 1
    assert np.mean(detector.compute_novelty(x) > 1) < 0.05
    assert (detector.compute_novelty(x + 5 * x.std(axis=0)) > 1).all()


@pytest.mark.parametrize(
    ("row_count", "offset", "flagged_count", "expected"),
    [(200, 0, 8, False), (200, 0.7, 8, True), (200, 0, 50, True), (1, 3, 1, False), (3, 0, 3, True)],
)
def test_batch_is_out_of_distribution_by_median_or_by_flags(row_count, offset, flagged_count, expected):
    detector = replace(fit_on(TRAINING_ROWS), scaling=SCALING)
    x = draw_rows(row_count, seed=2) + offset * TRAINING_ROWS.std(axis=0)
    shift = measure_batch_shift(detector, x, np.arange(row_count) < flagged_count, training_count=400)
    assert shift.is_out_of_distribution is expected
