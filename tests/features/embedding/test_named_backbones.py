"""Further instances of the embedding family, named ``embedding_NAME``."""

import pickle

import pytest

from features.errors import Unavailable
from features.families import get_columns
from jobs.errors import ConfigError
from jobs.settings.loading import load_settings, update_settings


def test_section_survives_storing_updating_and_pickling():
    settings = load_settings(None, ["families=embedding_b,embedding_a,color", "embedding_a.views=frame"])
    assert settings.families == ("color", "embedding_a", "embedding_b")
    settings = load_settings(None, ["embedding_a.pools=class"], settings.model_dump(mode="json"))
    settings = pickle.loads(pickle.dumps(update_settings(settings, {"size": 64})))
    assert get_columns("embedding_a", settings) == [f"embedding_a.frame_class_{i:03}" for i in range(384)]
    assert settings.embedding == load_settings().embedding


def test_backbone_without_section_is_rejected():
    with pytest.raises(Unavailable, match=r"set embedding_b\.model"):
        get_columns("embedding_b", load_settings())


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("embedding_a.depth=2", r"Invalid setting embedding_a\.depth=2"),
        ("embedding_a.dept=1", r"no setting named embedding_a\.dept"),
        ("embeding_a.depth=1", "no setting named embeding_a"),
    ],
)
def test_errors_name_the_dotted_key(override, message):
    with pytest.raises(ConfigError, match=message):
        load_settings(None, [override])


@pytest.mark.parametrize(("preset", "column_counts"), [("embedding", [768]), ("embedding-base", [768, 1536])])
def test_preset_has_columns_before_download(preset, column_counts):
    settings = load_settings(preset)
    assert [len(get_columns(name, settings)) for name in settings.families[5:]] == column_counts
