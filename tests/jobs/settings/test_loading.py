import traceback

import pytest

from jobs.errors import ConfigError
from jobs.settings.loading import load_settings, parse_overrides, update_settings


def test_later_layers_take_precedence(tmp_path):
    config = tmp_path / "run.toml"
    config.write_text("size = 300\r\ntask = 'malignant'\r\n[graph]\r\nnodes = 12\r\n", "utf-8-sig")
    stored_settings = {"size": 100, "task": "melanoma", "stretch": True, "uninstalled_family": {}}
    settings = load_settings(config, ["size=256"], stored_settings)
    assert settings.size == 256
    assert settings.task == "malignant"
    assert settings.graph.nodes == 12
    assert settings.stretch


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("sise=3", "no setting named sise"),
        ("graph.nods=3", "no setting named graph.nods"),
        ("size=big", "size='big'"),
        ("size=0", "size=0"),
        ("families=graph,colour", "'colour'"),
        ("families=5", "families=5"),
        ("families=true", "families=True"),
        ("families=[[1]]", "families"),
        ("families=", "families"),
        ("families.graph=1", "families"),
        ("cluster.hang_seconds=inf", "cluster.hang_seconds=inf"),
        ("size", "key=value"),
    ],
)
def test_invalid_override_is_rejected_by_name(override, message):
    with pytest.raises(ConfigError, match=message):
        load_settings(None, [override])


@pytest.mark.parametrize(
    ("key", "text", "items"),
    [
        ("families", "color, graph", ["graph", "color"]),
        ("conventional.spaces", "rgb,lab", ["rgb", "lab"]),
        ("abruptness.radii", "5,7", [5, 7]),
        ("abruptness.radii", "5", [5]),
        ("embedding.views", "frame", ["frame"]),
        ("labels.positive", "1,2", ["1", "2"]),
        ("train.models", "knn,mlp", ["knn", "mlp"]),
    ],
)
def test_list_setting_accepts_commas(key, text, items):
    assert load_settings(None, [f"{key}={text}"]) == load_settings(None, {key: items})


@pytest.mark.parametrize(
    ("config", "overrides"),
    [
        ("https://user:hunter2@127.0.0.1/run.toml", ()),
        ("s3://key:ab/hunter2@bucket/run.toml", ()),
        ("https://127.0.0.1/run.toml?signature=hunter2", ()),
        (None, ["archive.api_url=https://user:a/b hunter2@127.0.0.1/api"]),
        (None, ["archive.api_url=https://127.0.0.1/api?key=hunter2"]),
        (None, ["archive.api_url=user:hunter2@127.0.0.1"]),
        (None, ["families=s3://key:hunter2@bucket"]),
        (None, ["cluster.arguments=hunter2"]),
        (None, ["cluster.password=hunter2"]),
        (None, ["https://user:hunter2@127.0.0.1"]),
        (None, ["https://user:hunter2@127.0.0.1/?a=b"]),
    ],
)
def test_error_hides_secret(config, overrides):
    with pytest.raises(ConfigError) as raised:
        load_settings(config, overrides)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"size = 1\nsize =\n", r"run\.toml.*line 2"), ("size = 64".encode("utf-16"), r"run\.toml.*UTF-8")],
)
def test_invalid_file_error_names_cause(tmp_path, content, message):
    (tmp_path / "run.toml").write_bytes(content)
    with pytest.raises(ConfigError, match=message):
        load_settings(tmp_path / "run.toml")


@pytest.mark.parametrize("preset", ["slurm", "pbs", "kubernetes"])
def test_cluster_preset_names_class(preset):
    assert load_settings(preset).cluster.class_name.endswith("Cluster")


def test_stored_settings_cannot_name_cluster_class():
    assert not load_settings(None, (), {"cluster": {"class": "os.system"}}).cluster.class_name


def test_option_values_take_precedence_unless_empty():
    overrides = parse_overrides("train.models=knn", {"train.models": "mlp", "families": None})
    assert overrides == {"train": {"models": "mlp"}}


def test_update_settings_validates_and_keeps_other_values():
    settings = load_settings("slurm", {"size": 64})
    updated = update_settings(settings, {"families": "color"})
    assert updated == load_settings("slurm", {"size": 64, "families": ["color"]})
    with pytest.raises(ConfigError, match="size=1"):
        update_settings(settings, {"size": 1})
