import random

import pytest

from jobs.archive.access import file_list
from jobs.archive.access.file_list import FileListBuilder
from jobs.archive.access.members import GeneratedTable, Hdf5Member, TarMember
from jobs.archive.catalog import FileRef

NAMES = ["a", "a.png", "a-1.png", "a\n", "b,[", "\xff", "\udcff", "\U0001f600"]


def build_file_list(url_prefix, pairs, get_locator=None):
    builder = FileListBuilder()
    for name, file in pairs:
        builder.add_file(name, file)
    return builder.build_list(url_prefix, get_locator)


@pytest.mark.parametrize("sorted_count", [0, 17, 24])
@pytest.mark.parametrize("chunk_file_count", [1, 2, 3, 100])
def test_files_equal_sorted_dictionary(monkeypatch, chunk_file_count, sorted_count):
    monkeypatch.setattr(file_list, "_CHUNK_FILE_COUNT", chunk_file_count)
    names = random.Random(0).sample(NAMES * 3, 3 * len(NAMES))
    names[:sorted_count] = sorted(names[:sorted_count])
    pairs = [(name, FileRef(f"/x/{name}", f"{index},\n")) for index, name in enumerate(names)]
    files = build_file_list("/x/", pairs)
    assert list(files) == sorted(dict(pairs).items())
    assert list(files.iter_names()) == sorted(set(names))
    assert files.select_files(lambda name: name == "a.png") == [dict(pairs)["a.png"]]


def test_members_keep_their_types_and_chunks_lack_locators():
    members = {
        "a": Hdf5Member("x!/a", "1", "secret", dataset_name="a", byte_range=(1, 2)),
        "b": TarMember("x!/b", "2", "secret", data_offset=3, size=4),
        "c": GeneratedTable("x!/c", "3", "secret", content=b"\xff"),
    }
    files = build_file_list("x!/", members.items(), lambda _: "secret")
    assert dict(files) == members
    assert b"secret" not in b"".join(files.chunks)
