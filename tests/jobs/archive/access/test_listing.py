import inspect
import sys
import tracemalloc
import zipfile

import pytest

from jobs.archive.access.errors import DamagedMemberError
from jobs.archive.access.fetch import apply_to_stream
from jobs.archive.access.listing import DirectoryLister
from jobs.settings.archive import ArchiveSettings
from tests.jobs.archive.source_files import write_files, write_zip

SETTINGS = ArchiveSettings()


def list_files(lister, location):
    return [file for directory in lister.list_directories(str(location)) for _, file in directory.files]


def test_tree_deeper_than_recursion_limit_is_listed(tmp_path):
    path = write_files(tmp_path.joinpath(*["d"] * 150), {"a.png": b""}) / "a.png"
    recursion_limit = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + 80)
    try:
        files = list_files(DirectoryLister(SETTINGS), tmp_path)
    finally:
        sys.setrecursionlimit(recursion_limit)
    assert [file.url for file in files] == [str(path)]


def test_links_are_followed_without_cycles(tmp_path):
    write_files(tmp_path, {"source/b/1.png": b"", "other/2.png": b""})
    (tmp_path / "source/a").symlink_to(tmp_path / "other")
    (tmp_path / "source/b/cycle").symlink_to(tmp_path / "source")
    (tmp_path / "other/cycle").symlink_to(tmp_path / "source")
    files = list_files(DirectoryLister(SETTINGS), tmp_path / "source")
    assert [file.url for file in files] == [f"{tmp_path}/source/a/2.png", f"{tmp_path}/source/b/1.png"]


def test_zip_members_with_parent_paths_are_reported(tmp_path):
    outside_names = ["../a.png", "x/../../b.png", "..\\c.png"]
    path = write_zip(tmp_path / "z.zip", dict.fromkeys([*outside_names, "x../d.png"], b""))
    lister = DirectoryLister(SETTINGS)
    assert [file.url for file in list_files(lister, path)] == [f"{path}!/x../d.png"]
    assert lister.skipped.keys() == {f"{path}!/" + name.replace("\\", "/") for name in outside_names}


@pytest.mark.parametrize("form", ["directory", "glob", "zip"])
def test_skipped_directories_are_reported_except_system_ones(tmp_path, form):
    files = dict.fromkeys(["a.png", "thumbnails/a.png", "__MACOSX/a.png", ".cache/a.png"], b"")
    root = write_zip(tmp_path / "z.zip", files) if form == "zip" else write_files(tmp_path, files)
    lister = DirectoryLister(SETTINGS)
    assert len(list_files(lister, f"{root}/**" if form == "glob" else root)) == 1
    assert [url.rpartition("/")[2] for url in lister.skipped] == ["thumbnails"]


def test_zip_member_is_streamed(tmp_path):
    data = b"a,b\n" * (4 << 20)
    path = write_zip(tmp_path / "z.zip", {"first.txt": "text", "large.csv": data})
    _, member = list_files(DirectoryLister(SETTINGS), path)
    tracemalloc.start()
    try:
        start = apply_to_stream(member, lambda stream: stream.read(8), SETTINGS)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert start == data[:8]
    assert peak_bytes < len(data) / 10


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_zip_member_stream_seeks_and_detects_replacement(tmp_path, method):
    path = write_zip(tmp_path / "z.zip", {"a.txt": "text", "b.txt": "0123456789"}, method)
    _, member = list_files(DirectoryLister(SETTINGS), path)

    def read_end_then_start(stream):
        stream.seek(-2, 2)
        end = stream.read()
        stream.seek(0)
        return end + stream.read(2)

    assert apply_to_stream(member, read_end_then_start, SETTINGS) == b"8901"
    write_zip(path, {"other.txt": "longer text" * 9})
    with pytest.raises(DamagedMemberError, match="has just changed"):
        apply_to_stream(member, read_end_then_start, SETTINGS)
