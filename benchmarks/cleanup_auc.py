"""Compare cleanup steps and mask sources by cross-validated AUC, on the same folds."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from isic_directory import FilePair, find_file_pairs, read_ground_truth
from joblib import Memory
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC

import features
from features.errors import NoLesion
from features.kernels import use_one_thread

NO_CLEANUP = {"hair": False, "glare": False, "denoise": False, "color": "none", "contrast": False}
VARIANTS: dict[str, dict[str, Any]] = {
    "none": {"cleanup": NO_CLEANUP},
    **{step: {"cleanup": NO_CLEANUP | {step: True}} for step in ("hair", "glare", "denoise", "contrast")},
    **{method: {"cleanup": NO_CLEANUP | {"color": method}} for method in ("grey_world", "shades_of_grey")},
    "default": {},
    "unet": {"segment_all": True},
    "dbscan": {"segment_all": True, "segmenter": "dbscan"},
}
MODELS = {"logistic": LogisticRegression(C=0.003, max_iter=500), "svm": SVC(class_weight="balanced")}
FOLD_COUNT = 5
REPEAT_COUNT = 3
BOOTSTRAP_COUNT = 300


def extract_matrix(pairs: list[FilePair], settings: dict[str, Any]) -> np.ndarray:
    """Return one row per image. A failed image is all NaN, so that all variants score the same images."""

    def extract_row(pair: FilePair) -> dict[str, float]:
        try:
            return features.extract(pair.image, pair.mask, settings=settings)
        except NoLesion:
            return {}

    return pd.DataFrame([extract_row(pair) for pair in pairs]).to_numpy(np.float32)


def predict_out_of_fold(matrix: np.ndarray, labels: np.ndarray, model: Any) -> list[np.ndarray]:
    """Return the out-of-fold scores of each repeat."""
    # arcsinh compresses the heavy tails of areas and variances.
    pipeline = make_pipeline(
        SimpleImputer(keep_empty_features=True), StandardScaler(), FunctionTransformer(np.arcsinh), model
    )
    splitters = (StratifiedKFold(FOLD_COUNT, shuffle=True, random_state=seed) for seed in range(REPEAT_COUNT))
    return [
        cross_val_predict(pipeline, matrix, labels, cv=cv, method="decision_function") for cv in splitters
    ]


def compute_mean_auc(
    labels: np.ndarray, score_arrays: list[np.ndarray], rows: np.ndarray | slice = slice(None)
) -> float:
    return float(np.mean([roc_auc_score(labels[rows], scores[rows]) for scores in score_arrays]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="contains images/ and masks/")
    parser.add_argument("--table", type=Path, action="append", required=True, help="CSV file: ID, melanoma")
    parser.add_argument("--size", type=int, default=750)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--cache", help="directory that caches features; clear it when they change")
    arguments = parser.parse_args()
    use_one_thread()
    pairs = find_file_pairs(arguments.directory, arguments.table)
    labels = read_ground_truth(arguments.table).melanoma[list(pairs)].to_numpy(int)
    resamples = np.random.default_rng(0).integers(len(labels), size=(BOOTSTRAP_COUNT, len(labels)))
    extract_cached_matrix = Memory(arguments.cache, verbose=0).cache(extract_matrix)
    print(f"{len(labels)} images, {labels.sum()} melanomas. Changes are relative to {arguments.variants[0]}.")
    print("variant", "failures", *MODELS, "mean", "change", "95% interval", sep=" | ")
    reference_aucs = None
    for name in arguments.variants:
        matrix = extract_cached_matrix(list(pairs.values()), VARIANTS[name] | {"size": arguments.size})
        scores_by_model = [predict_out_of_fold(matrix, labels, model) for model in MODELS.values()]
        all_scores = [scores for repeats in scores_by_model for scores in repeats]
        # The first entry is for all rows, and the others are for the bootstrap resamples.
        aucs = np.array([compute_mean_auc(labels, all_scores, rows) for rows in (slice(None), *resamples)])
        if reference_aucs is None:
            reference_aucs = aucs
        changes = aucs - reference_aucs
        low, high = np.percentile(changes[1:], [2.5, 97.5])
        print(
            name,
            np.isnan(matrix).all(axis=1).sum(),
            *(f"{compute_mean_auc(labels, repeats):.3f}" for repeats in scores_by_model),
            f"{aucs[0]:.3f}",
            f"{changes[0]:+.3f}",
            f"{low:+.3f} to {high:+.3f}",
            sep=" | ",
            flush=True,
        )


if __name__ == "__main__":
    main()
