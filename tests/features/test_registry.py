import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import pytest

from features.errors import Unavailable
from features.registry import FeatureFamily
from features.section import Section

ROOT = Path(__file__).parents[2]
PLUGINS_PAGE = (ROOT / "docs" / "plugins.md").read_text(encoding="utf-8")
EXAMPLE_PLUGIN = re.search(r"```python\n(.*?)```", PLUGINS_PAGE, re.DOTALL)[1]
ENTRY_POINTS = "[dermascale.families]\nredness = redness\nbroken = missing\nsize = redness\n"


def make_module(**attributes):
    module = ModuleType("plugin")
    vars(module).update(VERSION=3, Settings=Section, columns=lambda settings: ["x"], **attributes)
    return module


@pytest.fixture
def run_with_plugins(tmp_path):
    """Return a function that runs a script with the manual's example and two invalid plug-ins."""
    (tmp_path / "redness.py").write_text(EXAMPLE_PLUGIN)
    metadata_directory = tmp_path / "my_package-1.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Metadata-Version: 2.1\nName: my_package\nVersion: 1\n")
    (metadata_directory / "entry_points.txt").write_text(ENTRY_POINTS)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT)])}

    def run_script(script):
        command = [sys.executable, "-c", script]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    return run_script


def test_minimal_module_gets_defaults():
    family = FeatureFamily.from_module("plugin", make_module(compute=lambda lesion, settings: [2 * lesion]))
    section = Section()
    assert family.compute_batch([1, 2], section) == [[2], [4]]
    assert family.get_identity(section) == {}
    assert family.provision(section) is section
    assert family.location_settings == frozenset()
    assert not family.is_batched


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, True),
        ({"WARM_UP": False}, False),
        ({"provision": lambda settings: settings}, False),
        ({"provision": lambda settings: settings, "WARM_UP": True}, True),
    ],
)
def test_warm_up_defaults_to_families_without_provisioning(attributes, expected):
    module = make_module(compute_batch=lambda lesions, settings: [], **attributes)
    assert FeatureFamily.from_module("plugin", module).needs_warm_up is expected


def test_incomplete_module_is_rejected():
    module = make_module()
    del module.VERSION
    with pytest.raises(Unavailable, match="'plugin' does not define VERSION, compute"):
        FeatureFamily.from_module("plugin", module)


def test_manual_example_works_beside_invalid_plugins(run_with_plugins):
    process = run_with_plugins("""
import json, numpy as np, features
mask = np.pad(np.ones((40, 40), bool), 30)
image = np.where(mask[..., None], (150, 70, 60), (210, 180, 160))
settings = {"size": 100, "redness": {"percentiles": "5,50"}}
print(json.dumps(features.extract(image, mask, families=["redness"], settings=settings)))
features.extract(image, mask, families=["size"], settings=settings)
""")
    assert json.loads(process.stdout) == {"redness.p5": 50, "redness.p50": 50}
    assert "family 'broken' cannot be imported" in process.stderr
    assert "Unavailable: feature family 'size' has no settings section" in process.stderr


@pytest.mark.parametrize("first_import", ["features.lesion", "features.computation", "redness"])
def test_plugin_settings_do_not_depend_on_import_order(run_with_plugins, first_import):
    assert "\nfrom features.lesion import Lesion\n" in EXAMPLE_PLUGIN
    process = run_with_plugins(f"""
import {first_import}
from features.settings import FeatureSettings
print(FeatureSettings().redness.percentiles)
""")
    assert process.stdout.strip() == "(50, 95)", process.stderr
