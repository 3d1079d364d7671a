import json
from pathlib import Path

import pytest

from features.families import build_recipe, get_columns, provision_families
from features.registry import DEFAULT_FAMILIES, load_family
from features.settings import FeatureSettings

FEATURES_PAGE = (Path(__file__).parents[2] / "docs" / "features.md").read_text(encoding="utf-8")


def serialize_recipes(settings):
    return {name: json.dumps(build_recipe(name, settings)) for name in DEFAULT_FAMILIES}


@pytest.mark.parametrize(
    ("overrides", "expected_families"),
    [
        ({"graph": {"nodes": 12}}, {"graph"}),
        ({"color": {"space": "lab"}}, {"color"}),
        ({"abruptness": {"radii": [15, 10, 7, 5, 5]}, "segmenter": "dbscan"}, set()),
        ({"size": 256}, set(DEFAULT_FAMILIES)),
        ({"stretch": True}, set(DEFAULT_FAMILIES)),
        ({"cleanup": {"denoise": True}}, set(DEFAULT_FAMILIES)),
    ],
)
def test_setting_changes_only_dependent_recipes(overrides, expected_families):
    before = serialize_recipes(FeatureSettings())
    after = serialize_recipes(FeatureSettings(**overrides))
    assert {name for name in before if before[name] != after[name]} == expected_families


def test_provisioning_leaves_default_sections_unset():
    assert provision_families(FeatureSettings(size=64), DEFAULT_FAMILIES).model_fields_set == {"size"}


@pytest.mark.parametrize("name", DEFAULT_FAMILIES)
def test_manual_has_column_count_and_settings(name):
    assert f"(#{name}) | {len(set(get_columns(name, FeatureSettings())))} |" in FEATURES_PAGE
    section = FEATURES_PAGE.split(f"\n## {name}\n")[1].split("\n## ")[0]
    fields = load_family(name).settings_class.model_fields
    assert [field for field in fields if f"`{field}`" not in section] == []
