import shlex

import pytest

from jobs.workflows.provenance import format_command


@pytest.mark.parametrize(
    "overrides",
    [
        "train.seed=1",
        ["train.seed=1", "cluster.arguments.token=x"],
        {"train.seed": 1},
        {"train": {"seed": 1}},
    ],
)
def test_format_command_accepts_every_form_of_overrides(overrides):
    command = format_command(
        "train", {"store": "my store", "split": None, "models": ["svm", "rf"]}, overrides
    )
    assert command == "python -m jobs.train --store 'my store' --models svm,rf --set train.seed=1"


def test_format_command_omits_credentials():
    options = {"store": "s3://key:SECRET@bucket/store", "split": "http://127.0.0.1:9/split.csv?token=SECRET"}
    arguments = shlex.split(format_command("train", options, ()))
    assert arguments[3:] == ["--store", "s3://bucket/store", "--split", "http://127.0.0.1:9/split.csv"]
