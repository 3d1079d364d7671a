"""A small store with covariates and three classes, and two models that are trained on it."""

from types import SimpleNamespace

import pandas as pd
import pytest

import dermascale
from jobs.workflows.synthetic_data import write_lesions
from tests.support import SMALL, get_image_id, get_image_path, get_mask_path

IMAGE_COUNT = 60


@pytest.fixture(scope="session")
def study(tmp_path_factory, scheduler):
    directory = tmp_path_factory.mktemp("study")
    source = write_lesions(directory / "lesions", IMAGE_COUNT, width=128)
    indices = range(IMAGE_COUNT)
    metadata = pd.DataFrame(
        {
            "image_id": map(get_image_id, indices),
            "dx": [("mel", "nv", "bkl")[index % 3] for index in indices],
            "age": ["NA" if index == 4 else 30 + 5 * (index % 7) + 4 * (index % 3) for index in indices],
            "sex": [("female", "male")[index % 2] for index in indices],
            "ward": [f"00{index % 2}" for index in indices],
        }
    )
    metadata.to_csv(source / "labels.csv", index=False)
    store = directory / "store"
    dermascale.extract(source, store=store, overrides=SMALL, cluster=scheduler)

    def train(name, task, **options):
        overrides = {"task": task, "train.folds": 3, "train.grids.logistic": {"C": 0.1, "select": "all"}}
        options |= {"models": "logistic", "cluster": scheduler, "where": f"id < '{get_image_id(42)}'"}
        dermascale.train(store=store, out=directory / name, overrides=overrides, **options)
        return directory / name

    return SimpleNamespace(
        source=source,
        store=store,
        metadata=metadata,
        images=[get_image_path(source, index) for index in indices],
        masks=[get_mask_path(source, index) for index in indices],
        binary_model=train("binary", "melanoma"),
        diagnosis_model=train("diagnosis", "diagnosis", covariates="age,sex"),
    )
