"""A run that uses a scan record is indistinguishable from one that scans in full."""

import random
import shutil
import zlib
from typing import NamedTuple
from unittest.mock import Mock, patch

import pytest

from jobs.errors import UserError
from jobs.ingest import ingest
from jobs.pipeline import runner
from jobs.pipeline.ingest import scan_record
from jobs.store.commit_log import Store
from jobs.workflows.erasure import run_erasure
from tests.jobs.archive.isic_server import IsicServer
from tests.jobs.archive.source_files import A, B, encode_image, make_lesion_image, write_files
from tests.jobs.pipeline.ingest.source_changes import CHANGE_NAMES, SourceChanger
from tests.support import get_image_id


class Outcome(NamedTuple):
    result: dict
    error: str
    warnings: list
    contents: tuple


@pytest.fixture
def full_scans(monkeypatch):
    """A mock that counts the scans that no record replaced."""
    monkeypatch.setattr(runner, "scan_sources", Mock(wraps=runner.scan_sources))
    return runner.scan_sources


@pytest.fixture
def run_checked(scheduler, store, caplog, full_scans):
    """A function that runs `ingest`, and returns its outcome and whether it used a scan record.

    If it did, the outcome must be that of a full scan into a copy of the store.
    """

    def run_ingest(location, sources, overrides=None, **options):
        caplog.clear()
        overrides = {"size": 64} | (overrides or {})
        try:
            result, error = (
                ingest(sources, store=location, cluster=scheduler, overrides=overrides, **options),
                "",
            )
        except UserError as user_error:
            result, error = user_error.result, str(user_error)
        state = Store(location, missing_ok=True).state
        return Outcome(
            {key: value for key, value in result.items() if key not in ("seconds", "store")},
            error,
            [record.getMessage() for record in caplog.records if record.levelname == "WARNING"],
            (dict(state.images), state.skipped_files, state.exclusions, state.locations, state.settings),
        )

    def run(*sources, **options):
        copy = store.with_name("copy.zarr")
        reports = []

        def find_report_and_copy_store(*arguments):
            if report := scan_record.find_scan_report(*arguments):
                reports.append(report)
                shutil.rmtree(copy, ignore_errors=True)
                shutil.copytree(store, copy)
            return report

        with patch.object(runner, "find_scan_report", find_report_and_copy_store):
            outcome = run_ingest(store, sources, **options)
        if reports:
            with patch.object(runner, "find_scan_report", return_value=None):
                assert outcome == run_ingest(copy, sources, **options)
        return outcome, bool(reports)

    return run


def choose_options(generator, root):
    return generator.choice(
        [
            *[{}] * 6,
            {"prune": True},
            {"strict": True},
            {"dry_run": True},
            {"accept_replaced": True},
            {"forget": root / generator.choice(["second", "masks", "given.csv"])},
            {"masks": root / "masks", "labels": root / "given.csv"},
            {"overrides": {"archive.dermoscopic_only": generator.random() < 0.5}},
            {"overrides": {"labels.unknown": generator.choice(["nev", "other"])}},
        ]
    )


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2, 3))])
def test_random_history_has_same_outcomes_as_full_scans(run_checked, store, tmp_path, seed):
    generator = random.Random(seed)
    root = tmp_path / "sources"
    changer = SourceChanger(root, generator)
    first, second = root / "first", root / "second"
    run_checked(first, second, masks=root / "masks", labels=root / "given.csv")
    record_use_count = 0
    for change_name in generator.sample([*CHANGE_NAMES, "erase"], len(CHANGE_NAMES) + 1):
        if change_name == "erase":
            run_erasure(generator.choice(sorted(Store(store).state.images)), store=store)
        else:
            getattr(changer, change_name)()
        sources = generator.choice([(), (), (), (first, second), (first,), (second,)])
        options = choose_options(generator, root)
        outcome, _ = run_checked(*sources, **options)
        idle_outcome, is_record_used = run_checked(*sources)
        record_use_count += is_record_used
        is_retried = any(file.retry for file in Store(store).state.skipped_files.values())
        if outcome.result and idle_outcome.contents == outcome.contents and not is_retried:
            assert is_record_used or options.get("dry_run") or (options.get("forget") and sources), (
                change_name
            )
    assert record_use_count > 0


def test_record_survives_broken_file_and_serves_other_options(run_checked, lesions):
    write_files(lesions, {"images/page.jpg": "<html>", "images/page.dcm": "<html>", "notes.doc": ""})
    run_checked(lesions)
    for options in ({}, {"prune": True}, {"dry_run": True}, {"strict": True}):
        outcome, is_record_used = run_checked(**options)
        assert is_record_used
        assert (len(outcome.result["failed"]), len(outcome.result["unused"])) == (2, 1)
    assert "--strict" in outcome.error


def test_stale_features_are_computed_without_full_scan(run_extract, lesions, full_scans):
    run_extract(lesions, families="color")
    assert run_extract(families="fractal")["computed"] == {"fractal": 12}
    assert full_scans.call_count == 1
    run_extract(repair=True)
    assert full_scans.call_count == 2


def test_other_program_does_not_use_record(run_checked, lesions, monkeypatch):
    run_checked(lesions)
    monkeypatch.setattr(scan_record, "_compute_program_digest", lambda: b"other")
    assert [run_checked()[1] for _ in range(2)] == [False, True]


def test_api_and_web_table_are_compared_by_content(run_checked):
    with IsicServer() as server:
        for index, image_id in enumerate((A, B)):
            server.add_image(image_id, encode_image(make_lesion_image(index), "JPEG"), diagnosis_1="Benign")
        server.files["/labels.csv"] = f"image_id,age\n{A},40\n".encode()
        overrides = {"archive.api_url": server.api_url, "archive.api_requests_per_second": 4000}

        def run():
            labels = server.sign_url("/labels.csv")
            outcome, is_record_used = run_checked("isic:60", labels=labels, overrides=overrides)
            return outcome.contents[0][A].annotation, is_record_used

        assert [run()[1] for _ in range(2)] == [False, True]
        server.files["/labels.csv"] = f"image_id,age\n{A},50\n".encode()
        search_count = server.count_requests("/search")
        assert run()[0].metadata["age"] == "50"
        assert server.count_requests("/search") == search_count + 1
        server.items[0][1]["metadata"]["clinical"]["diagnosis_1"] = "Malignant"
        assert run()[0].malignant is True


def test_record_does_not_name_erased_image(run_checked, lesions, store):
    erased_id = get_image_id(4)
    write_files(lesions, {f"images/{erased_id}_superpixels.png": None})
    run_checked(lesions)
    run_erasure(erased_id, store=store)
    assert Store(store).state.scan_records == []
    run_checked()
    outcome, is_record_used = run_checked()
    assert is_record_used
    assert erased_id in outcome.result["unused"][0]["location"]
    (record,) = Store(store).state.scan_records
    assert erased_id.encode() not in record
    with pytest.raises(zlib.error):
        zlib.decompress(record)
