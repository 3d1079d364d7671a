"""Measure how models score on collections that they were not trained on.

    python -m benchmarks.transfer COLLECTION COLLECTION... --work DIRECTORY [--pooled] [--families LIST]

Each collection is a directory of images with a label table. A model is trained on each collection, and is
tested on its own held-out images and on every other collection. `--pooled` adds a model for each collection
that is trained on all the others, and one that is trained on all of them. Stores in `--work` are reused.
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.metrics import recall_score, roc_auc_score

from benchmarks.commands import run_command
from features.registry import DEFAULT_FAMILIES
from jobs.store.commit_log import Store

_POOLED_NAME = "all collections"

ResultRow = dict[str, Any]


@dataclass(frozen=True)
class Experiment:
    """Runs the commands with shared options, and keeps their outputs in one directory."""

    directory: Path
    families: str
    train_options: Sequence[str]

    def extract_features(self, name: str, sources: Sequence[Path]) -> None:
        for source in sources:
            run_command("extract", source, "--store", self.get_store(name), "--families", self.families)

    def get_store(self, name: str) -> Path:
        return self.directory / f"{name}.zarr"

    def train_model(self, store_name: str, model_name: str, *options: object) -> Path:
        model = self.directory / f"model {model_name}"
        options += ("--families", self.families, "--overwrite", *self.train_options)
        run_command("train", "--store", self.get_store(store_name), "--out", model, *options)
        return model

    def evaluate_model(self, model: Path, store_name: str) -> Path:
        output = self.directory / f"{model.name} on {store_name}"
        store = self.get_store(store_name)
        run_command("evaluate", "--model", model, "--store", store, "--out", output, "--overwrite")
        return output


def read_table(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, dtype={"id": str})


def summarize_predictions(training_name: str, test_name: str, predictions: pd.DataFrame) -> ResultRow:
    labels = predictions["label"]
    return {
        "trained on": training_name,
        "tested on": test_name,
        "images": len(labels),
        "positives": labels.sum(),
        "AUC": roc_auc_score(labels, predictions["probability"]),
        "sensitivity": recall_score(labels, predictions["prediction"]),
        "specificity": recall_score(labels, predictions["prediction"], pos_label=0),
    }


def score_single_model(
    experiment: Experiment, training_name: str, names: Sequence[str]
) -> Iterator[ResultRow]:
    """Train on one collection, and yield a row for each collection."""
    model = experiment.train_model(training_name, training_name)
    for name in names:
        output = model if name == training_name else experiment.evaluate_model(model, name)
        yield summarize_predictions(training_name, name, read_table(output / "predictions.csv"))


def score_pooled_models(experiment: Experiment, names: Sequence[str]) -> Iterator[ResultRow]:
    """Yield two rows for each collection: with its training images in the model, and without."""
    pooled_model = experiment.train_model(_POOLED_NAME, _POOLED_NAME)
    predictions = read_table(pooled_model / "predictions.csv")
    image_ids = read_table(pooled_model / "split.csv")["id"]
    for name in names:
        collection_ids = get_image_ids(experiment.get_store(name))
        yield summarize_predictions(_POOLED_NAME, name, predictions[predictions["id"].isin(collection_ids)])
        split_path = experiment.directory / f"split without {name}.csv"
        sides = image_ids.isin(collection_ids).map({True: "test", False: "train"})
        pd.DataFrame({"id": image_ids, "split": sides}).to_csv(split_path, index=False)
        model = experiment.train_model(_POOLED_NAME, f"without {name}", "--split", split_path)
        yield summarize_predictions("the other collections", name, read_table(model / "predictions.csv"))


def get_image_ids(store: Path) -> set[str]:
    return set(Store(store).state.images)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("collections", type=Path, nargs="+")
    parser.add_argument("--work", type=Path, required=True, help="directory for the stores and the models")
    parser.add_argument("--families", default=",".join(DEFAULT_FAMILIES))
    parser.add_argument("--pooled", action="store_true", help="also train on several collections at once")
    parser.add_argument("--train-on", action="append", help="directory name of a collection; default: each")
    parser.add_argument("--set", action="append", default=[], help="a training setting, as KEY=VALUE")
    arguments = parser.parse_args()
    collections = {path.resolve().name: path for path in arguments.collections}
    if len(collections) < max(2, len(arguments.collections)):
        parser.error("expected at least two collections, with different directory names")
    if unknown_names := set(arguments.train_on or ()) - set(collections):
        parser.error(f"--train-on expects one of {', '.join(collections)}, got {', '.join(unknown_names)}")
    names = list(collections)
    experiment = Experiment(arguments.work, arguments.families, [f"--set={item}" for item in arguments.set])

    for name, path in collections.items():
        experiment.extract_features(name, [path])
    rows = [
        row for name in arguments.train_on or names for row in score_single_model(experiment, name, names)
    ]
    if arguments.pooled:
        experiment.extract_features(_POOLED_NAME, arguments.collections)
        rows += score_pooled_models(experiment, names)
    print(pd.DataFrame(rows).to_string(index=False, float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
