"""Measure the out-of-distribution checks and recalibration, by training on each store in turn.

    python -m benchmarks.prediction ham.zarr 2017.zarr 2020.zarr

The stores need melanoma labels, and the default families at the same settings.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from features.registry import DEFAULT_FAMILIES
from jobs.learning.data.cohort import select_labeled_rows
from jobs.learning.estimators.calibration import calibrate_classifier
from jobs.learning.estimators.candidate import fit_candidate
from jobs.learning.inference.batch_shift import measure_batch_shift
from jobs.learning.inference.novelty import fit_detector, fit_novelty, import_detector, sample_reference_rows
from jobs.learning.inference.recalibration import recalibrate_classifier, summarize_predictions
from jobs.learning.inference.recovery import build_median_detector
from jobs.learning.search.grids import build_candidates
from jobs.learning.splits import RowLabels, assign_folds
from jobs.schema.targets import MELANOMA
from jobs.settings.training import TrainSettings
from jobs.table.feature_table import read_table

BATCH_SIZES = (10, 30, 100)
LOCAL_SIZES = (50, 100, 300)
REPEAT_COUNT = 50
SENSITIVITY = 0.85


@dataclass(frozen=True)
class Collection:
    name: str
    columns: list[str]
    x: np.ndarray
    labels: RowLabels

    def split_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Return training rows, and a held-out third that shares no group with them."""
        folds = assign_folds(self.labels.y, self.labels.groups, 3, seed=0)
        return np.flatnonzero(folds > 0), np.flatnonzero(folds == 0)


def read_collection(store: Path) -> Collection:
    table = read_table(store, DEFAULT_FAMILIES)
    cohort = select_labeled_rows(table, None)
    return Collection(store.stem, table.columns, cohort.read_matrix(), cohort.labels)


def measure_detection(home: Collection, others: list[Collection]) -> Iterator[dict[str, object]]:
    """Yield the fractions of images and of random batches that are flagged."""
    train_rows, test_rows = home.split_rows()
    saved = import_detector(fit_novelty(home.x, train_rows, home.columns, home.labels.groups))
    scaled = saved.scaling(home.x[sample_reference_rows(train_rows)])
    recovered = fit_detector(saved.scaling, scaled, home.columns, np.arange(len(scaled)))
    median_only = build_median_detector(saved.scaling)
    test_sets = {
        "held out": home.x[test_rows],
        "held-out melanomas": home.x[test_rows[home.labels.y[test_rows] == 1]],
        **{other.name: other.x for other in others},
    }
    rng = np.random.default_rng(0)
    for name, x in test_sets.items():
        is_flagged = saved.compute_novelty(x) > 1
        result = {"trained on": home.name, "scored": name, "flagged": is_flagged.mean()}
        result["format 1, rows"] = np.mean(recovered.compute_novelty(x) > 1)
        result["format 1, medians"] = np.mean(median_only.compute_novelty(x) > 1)
        for size in BATCH_SIZES:
            batches = (rng.permutation(len(x))[:size] for _ in range(REPEAT_COUNT))
            shifts = [
                measure_batch_shift(saved, x[rows], is_flagged[rows], len(train_rows)) for rows in batches
            ]
            result[f"batches of {size}"] = np.mean([shift.is_out_of_distribution for shift in shifts])
        yield result


def measure_recalibration(home: Collection, others: list[Collection]) -> Iterator[dict[str, object]]:
    """Yield the scores on the rest of each other collection, after recalibration on random groups of it."""
    train_rows, test_rows = home.split_rows()
    candidate = build_candidates(home.columns, TrainSettings(models=["stack"]))["stack"][0]
    scorer = fit_candidate(candidate, home.x, home.labels, train_rows)
    home_scores = scorer(home.x[test_rows])
    classifier = calibrate_classifier(scorer, home_scores, home.labels.y[test_rows], MELANOMA, SENSITIVITY)
    rng = np.random.default_rng(0)
    for other in others:
        scores = classifier.compute_scores(other.x)
        y = other.labels.y
        groups = pd.factorize(other.labels.groups)[0]
        for size in (0, *LOCAL_SIZES):
            results = []
            while len(results) < (REPEAT_COUNT if size else 1):
                priorities = rng.permutation(groups.max() + 1)[groups]
                is_local = priorities < np.sort(priorities)[size]
                if size and y[is_local].sum() < 5:
                    continue
                fitted = classifier
                if size:
                    fitted = recalibrate_classifier(classifier, scores[is_local], y[is_local], SENSITIVITY)
                probabilities = fitted.calibration(scores[~is_local])
                labels = fitted.predict_labels(probabilities)
                results.append(summarize_predictions(y[~is_local], probabilities, labels, fitted.threshold))
            frame = pd.DataFrame(results)
            means = frame[["sensitivity", "specificity", "brier"]].mean().to_dict()
            lowest_decile = frame["sensitivity"].quantile(0.1)
            yield {
                "trained on": home.name,
                "scored": other.name,
                "local": size,
                **means,
                "decile": lowest_decile,
            }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("stores", type=Path, nargs="+")
    collections = list(map(read_collection, parser.parse_args().stores))
    for measure in (measure_detection, measure_recalibration):
        results = [
            result
            for home in collections
            for result in measure(home, [other for other in collections if other is not home])
        ]
        print(pd.DataFrame(results).round(3).to_string(index=False), flush=True)


if __name__ == "__main__":
    main()
