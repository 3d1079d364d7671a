import importlib.util
import pickle

import numpy as np
import pytest

import features
from features import registry
from features.errors import Unavailable
from features.families import build_recipe
from features.registry import list_families, register_family
from jobs.errors import ConfigError
from jobs.settings.loading import load_settings
from jobs.table.feature_table import read_table
from tests.features.test_registry import EXAMPLE_PLUGIN

MASK = np.pad(np.ones((40, 40), bool), 30)
IMAGE = np.where(MASK[..., None], (150, 70, 60), (210, 180, 160)).astype(np.uint8)


@pytest.fixture
def plugin_path(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_registered_families", {})
    path = tmp_path / "redness.py"
    path.write_text(EXAMPLE_PLUGIN)
    return path


def extract_redness(name="redness"):
    return features.extract(IMAGE, MASK, families=[name], settings={"size": 100})


def test_imported_module_is_registered_under_given_name(plugin_path):
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location("redness", plugin_path))
    assert register_family(module, "erythema") == list_families()[-1] == "erythema"
    assert extract_redness("erythema") == {"erythema.p50": 50, "erythema.p95": 50}


def test_code_edit_changes_values_and_recipe_but_comment_does_not(plugin_path):
    def get_recipe(text):
        plugin_path.write_text(text)
        return build_recipe("redness", load_settings(None, {"plugins": str(plugin_path)}))

    assert get_recipe(EXAMPLE_PLUGIN) == get_recipe(EXAMPLE_PLUGIN + "# A comment.\n")
    assert get_recipe(EXAMPLE_PLUGIN) != get_recipe(EXAMPLE_PLUGIN.replace("red - green", "red + green"))
    assert extract_redness()["redness.p50"] == 190


def test_unpickled_settings_register_family_without_its_file(plugin_path):
    register_family(plugin_path)
    payload = pickle.dumps(load_settings(None, ["redness.percentiles=5"]))
    plugin_path.unlink()
    registry._registered_families.clear()
    assert pickle.loads(payload).redness.percentiles == (5,)
    assert "redness" in list_families()


def test_workers_compute_family_without_its_file(plugin_path, lesions, store, run_extract):
    register_family(plugin_path)
    plugin_path.unlink()
    result = run_extract(lesions, overrides={"families": ["redness"], "redness.percentiles": [10, 90]})
    table = read_table(store)
    assert result["computed"] == {"redness": 12}
    assert table.columns == ["redness.p10", "redness.p90"]
    assert (np.diff(table.read_matrix()) > 0).all()


def test_stored_settings_never_import_file(plugin_path):
    marker = plugin_path.with_name("imported")
    plugin_path.write_text(f"open({str(marker)!r}, 'w')\n{EXAMPLE_PLUGIN}")
    with pytest.raises(ConfigError, match=r"--set plugins=FILE\.py"):
        load_settings(stored_settings={"plugins": [str(plugin_path)], "families": ["redness"]})
    assert not marker.exists()


@pytest.mark.parametrize(
    ("filename", "text", "message"),
    [
        ("color.py", EXAMPLE_PLUGIN, "is taken"),
        ("my-family.py", EXAMPLE_PLUGIN, "invalid feature family name"),
        ("redness.txt", EXAMPLE_PLUGIN, "extension .py"),
        ("broken.py", "def", "SyntaxError"),
        ("empty.py", "", "does not define VERSION"),
    ],
)
def test_invalid_plugin_is_refused(plugin_path, filename, text, message):
    path = plugin_path.with_name(filename)
    path.write_text(text)
    families = list_families()
    with pytest.raises(Unavailable, match=message):
        register_family(path)
    assert list_families() == families
