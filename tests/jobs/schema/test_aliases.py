"""Patients are joined unless their hospitals are known to differ."""

import pytest

from jobs.schema import aliases
from jobs.schema.annotation import Annotation

FIRST_TABLE = "visit_1-0a1b2c3d"
SECOND_TABLE = "visit_2-99aabbcc"


def count_groups(*values):
    return len(set(aliases.resolve_aliases(values).values()))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (FIRST_TABLE, SECOND_TABLE),
        ("north", FIRST_TABLE),
        ("north", "anonymous"),
        ("north", "north."),
        ("north", "nroth"),
        ("north", "nort"),
        ("north", "n"),
        ("north hospital", "north"),
        ("graz", "gras"),
        ("hospital a", "hosptial a"),
        ("site 1", "site01"),
        ("st. mary's", "saint marys"),
        ("hospital clínic de barcelona", "barcelona"),
        ("zürich", "zuerich"),
        ("mgh", "massachusetts general hospital"),
    ],
)
def test_same_id_is_joined_if_hospitals_may_be_equal(first, second):
    assert count_groups(f"{first}/7", f"{second}/7") == 1
    assert count_groups(f"{first}/7", f"{second}/8") == 2


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("graz", "wien"),
        ("north", "south"),
        ("east clinic", "west clinic"),
        ("hospital a", "hospital b"),
        ("clinica", "clinicb"),
        ("derm a", "derm b"),
        ("site 1", "site 12"),
        ("1", "2"),
        ("university hospital bern", "university hospital basel"),
    ],
)
def test_same_id_is_separate_if_hospitals_differ(first, second):
    assert count_groups(f"{first}/7", f"{second}/7") == 2


def test_unknown_hospital_joins_all_hospitals():
    assert count_groups("graz/7", "wien/7", f"{FIRST_TABLE}/7") == 1


def test_id_spelling_is_normalized():
    assert count_groups("graz/p01", "graz/p 1", "graz/p.001") == 1
    assert count_groups("graz/1 11", "graz/11 1") == 2


@pytest.mark.parametrize("placeholder", ["-1", "-999", "999999", "anonymous", ".", "xxx"])
def test_placeholder_is_no_patient(placeholder):
    alias = f"{FIRST_TABLE}/{placeholder}"
    assert aliases.resolve_aliases([alias]) == {}
    assert aliases.get_portable_key(alias) is None
    assert aliases.get_lookup_keys(alias, []) == set()
    annotation = Annotation(patients=(alias, "graz/"), lesions=(alias,))
    assert aliases.drop_placeholder_aliases(annotation) == Annotation(patients=("graz/",))


def test_lesion_without_patient_joins_only_an_unambiguous_lesion():
    assert count_groups("graz/p1/l5", "graz/l5") == 1
    assert count_groups("graz/p1/1", "graz/p2/1", "graz/1") == 3
    assert count_groups("IP_0000001/1", "IP_0000002/1") == 2


@pytest.mark.parametrize(
    ("trained", "evaluated", "expected"),
    [
        (f"{FIRST_TABLE}/7", f"{SECOND_TABLE}/7", True),
        (f"{FIRST_TABLE}/7", "north/7", True),
        ("north/7", f"{FIRST_TABLE}/7", True),
        ("north/7", "nroth/7", True),
        ("IP_0000001", "IP_0000001", True),
        ("north/7", "south/7", False),
        ("north/7", "north/8", False),
    ],
)
def test_lookup_keys_find_saved_patient(trained, evaluated, expected):
    lookup_keys = aliases.get_lookup_keys(evaluated, aliases.list_sources([trained]))
    assert (aliases.get_portable_key(trained) in lookup_keys) == expected


def test_lookup_keys_include_aliases_hashed_by_earlier_models():
    assert f"{FIRST_TABLE}/7" in aliases.get_lookup_keys(f"{FIRST_TABLE}/7", [])
    assert "derm/graz/7" in aliases.get_lookup_keys("derm%2Fgraz/7", [])
    assert "graz/l5" in aliases.get_lookup_keys("graz/p1/l5", [])
