import pytest

import dermascale
import features
import jobs.extract
from docs.update_reference import PAGE_PATH, render_page
from jobs.__main__ import COMMAND_NAMES


def test_every_public_name_resolves():
    assert set(COMMAND_NAMES) < set(dir(dermascale))
    for name in set(dermascale.__all__) - {"__version__"}:
        assert getattr(dermascale, name).__doc__, name


def test_names_refer_to_original_objects():
    assert dermascale.extract is jobs.extract.extract
    assert dermascale.extract_features is features.extract


def test_unknown_name_raises_attribute_error():
    with pytest.raises(AttributeError, match="extrakt"):
        dermascale.extrakt  # noqa: B018


def test_api_reference_is_current():
    page = PAGE_PATH.read_text("utf-8")
    assert page == render_page(), "Run `python -m docs.update_reference`."
    assert all(f"\n## {name}\n" in page for name in set(dermascale.__all__) - {"__version__"})
