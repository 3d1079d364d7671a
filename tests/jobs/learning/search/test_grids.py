import pytest

from features.families import get_columns
from jobs.errors import ConfigError
from jobs.learning.search.grids import build_candidates
from jobs.settings.loading import PRESET_DIRECTORY, load_settings
from jobs.settings.training import MODEL_NAMES

PRESET_NAMES = [
    path.stem for name in ("grids", "papers") for path in sorted(PRESET_DIRECTORY.glob(f"{name}/*.toml"))
]


def build_preset_candidates(config=None, overrides=()):
    settings = load_settings(config, overrides)
    columns = [column for family in settings.families for column in get_columns(family, settings)]
    return build_candidates(columns, settings.train)


@pytest.mark.parametrize("preset", PRESET_NAMES)
def test_preset_gives_candidates_for_each_model(preset):
    candidates = build_preset_candidates(preset)
    assert tuple(candidates) == load_settings(preset).train.models
    assert all(candidates.values())


def test_graph_preset_has_subset_sizes_of_paper():
    sizes = {
        candidate.subset_name: len(candidate.columns)
        for candidate in build_preset_candidates("paper-graph")["knn"]
    }
    assert len(sizes) == 41
    assert [sizes[f"weighted color: {name}"] for name in ("C", "G", "GFT", "C+G+GFT")] == [120, 5, 24, 149]


def test_model_shorthands_expand():
    settings = load_settings(overrides=["train.models=SVM, rf,svm-rbf"])
    assert settings.train.models == (*MODEL_NAMES[2:6], "random_forest")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.models=xgb", "no model 'xgb'; choose from stack"),
        ("train.grids.knn.n_neighbors=[]", "train.grids.knn.n_neighbors is empty"),
        ("train.subsets.mine=[]", "train.subsets.mine is empty"),
        ("train.subsets.mine=colour.*", "No column matches 'colour"),
    ],
)
def test_invalid_search_setting_is_rejected(override, message):
    with pytest.raises(ConfigError, match=message):
        build_preset_candidates(overrides=[override])
