from zipfile import ZIP_STORED

import pytest

from jobs.archive.access import read_log
from jobs.archive.labels import reader
from jobs.archive.scan import analyze_listing, are_reads_unchanged
from jobs.archive.source_listing import list_sources
from jobs.settings.archive import ArchiveSettings, LabelSettings
from tests.jobs.archive.source_files import A, rewrite_with_same_version, write_files, write_zip

SETTINGS = ArchiveSettings()


@pytest.mark.parametrize("is_zip", [False, True])
@pytest.mark.parametrize("header", ["image_id,dx", "image_id,xx"], ids=["read", "previewed"])
def test_edit_of_large_table_with_same_version_is_detected(tmp_path, monkeypatch, header, is_zip):
    monkeypatch.setattr(read_log, "_BLOCK_BYTES", 16)
    monkeypatch.setattr(reader, "PREVIEW_BYTES", 16)
    files = {f"{A}.png": b"", "table.csv": f"{header}\n{A},mel\nother,nev\n"}
    source = write_zip(tmp_path / "z.zip", files, ZIP_STORED) if is_zip else write_files(tmp_path, files)
    listing = list_sources([str(source)], [], [], SETTINGS)
    reads = analyze_listing(listing, SETTINGS, LabelSettings()).reads
    assert [read.function_name for read in reads] == ["fetch_bytes" if "dx" in header else "fetch_preview"]
    assert are_reads_unchanged(reads, listing, SETTINGS)
    path = source if is_zip else source / "table.csv"
    rewrite_with_same_version(path, path.read_bytes().replace(b",mel", b",nev"))
    assert not are_reads_unchanged(reads, listing, SETTINGS)


def test_failed_read_is_repeated(tmp_path):
    path = write_files(tmp_path, {"a.png": b"", "a.json": '{"shapes": []}'}) / "a.json"
    listing = list_sources([str(tmp_path)], [], [], SETTINGS)
    moved_path = path.rename(tmp_path / "moved")
    reads = analyze_listing(listing, SETTINGS, LabelSettings()).reads
    assert are_reads_unchanged(reads, listing, SETTINGS)
    moved_path.rename(path)
    assert not are_reads_unchanged(reads, listing, SETTINGS)
