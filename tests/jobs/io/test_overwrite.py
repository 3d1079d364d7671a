import json
import os
import shutil

import pytest

from jobs.errors import OverwriteError, UserError
from jobs.io.checksums import CHECKSUM_FILENAME
from jobs.io.output_directory import make_output_directory
from jobs.io.overwrite import OutputGuard


def write_file(path, text, command="export", **options):
    with OutputGuard(command, **options).write(path) as temporary_path:
        temporary_path.write_text(text)


def write_directory(path, text, **options):
    with OutputGuard("export", **options).write(path, is_directory=True) as temporary_path:
        (temporary_path / "array").mkdir(parents=True)
        (temporary_path / "array" / "chunk").write_text(text)


def make_store(path):
    (path / "arrays").mkdir(parents=True)
    (path / "log").mkdir()
    (path / "arrays" / "zarr.json").write_text("{}")
    (path / "zarr.json").write_text(json.dumps({"attributes": {"dermascale": {"format": 1}}}))
    return path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table.csv"


def test_rerun_replaces_own_output(path):
    for text in ("first", "second", "first", "third"):
        write_file(path, text)
        assert path.read_text() == text


def test_rerun_replaces_own_output_in_copied_directory(tmp_path):
    write_file(tmp_path / "original" / "table.csv", "first")
    shutil.copytree(tmp_path / "original", tmp_path / "copy", copy_function=shutil.copy)
    write_file(tmp_path / "copy" / "table.csv", "second")
    assert (tmp_path / "copy" / "table.csv").read_text() == "second"


@pytest.mark.parametrize("previous_command", [None, "export", "predict"])
def test_user_content_requires_overwrite(path, previous_command):
    if previous_command:
        write_file(path, "output", previous_command)
    path.write_text("edited")
    with pytest.raises(OverwriteError, match="--overwrite"):
        write_file(path, "new")
    assert path.read_text() == "edited"
    write_file(path, "new", overwrite=True)
    write_file(path, "newer")
    assert path.read_text() == "newer"


def test_output_of_another_command_requires_overwrite(path):
    write_file(path, "scores", "predict")
    with pytest.raises(OverwriteError, match="--overwrite"):
        write_file(path, "features")


def test_empty_file_and_empty_directory_are_replaced(path, tmp_path):
    path.touch()
    write_file(path, "new")
    (tmp_path / "table.zarr").mkdir()
    write_directory(tmp_path / "table.zarr", "new")
    assert path.read_text() == (tmp_path / "table.zarr/array/chunk").read_text() == "new"


@pytest.mark.parametrize("relative_path", ["notes.txt", ".notes", "array/notes.txt", "array/chunk"])
def test_user_file_in_directory_output_requires_overwrite(tmp_path, relative_path):
    directory = tmp_path / "table.zarr"
    write_directory(directory, "first")
    (directory / ".DS_Store").write_text("icons")
    write_directory(directory, "second")
    (directory / relative_path).write_text("mine")
    with pytest.raises(OverwriteError, match="--overwrite"):
        write_directory(directory, "third")
    assert (directory / relative_path).read_text() == "mine"
    write_directory(directory, "third", overwrite=True)
    assert (directory / "array/chunk").read_text() == "third"


def test_file_created_during_write_is_kept(path):
    with pytest.raises(OverwriteError), OutputGuard("export").write(path) as temporary_path:  # noqa: PT012
        temporary_path.write_text("output")
        path.write_text("mine")
    assert path.read_text() == "mine"


def test_failed_write_keeps_previous_output_replaceable(path):
    write_file(path, "first")
    with pytest.raises(UserError, match="Cannot write"), OutputGuard("export").write(path):
        raise OSError("disk full")
    with (path.parent / CHECKSUM_FILENAME).open("a") as file:
        file.write('\n["table.csv", "exp')
    assert path.read_text() == "first"
    write_file(path, "second")
    write_file(path, "third")
    assert sorted(entry.name for entry in path.parent.iterdir()) == [CHECKSUM_FILENAME, path.name]


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_input_is_never_overwritten(path, link):
    write_file(path, "input")
    link(path, path.with_name("alias.csv"))
    with pytest.raises(OverwriteError, match="is an input"):
        write_file(path.with_name("alias.csv"), "new", overwrite=True, inputs=[None, "s3://bucket/a", path])


@pytest.mark.parametrize("has_root_metadata", [True, False])
@pytest.mark.parametrize("relative_path", ["all.zarr", "all.zarr/s.zarr", "all.zarr/s.zarr/log/new.zarr"])
def test_store_is_never_overwritten(tmp_path, relative_path, has_root_metadata):
    store = make_store(tmp_path / "all.zarr" / "s.zarr")
    if not has_root_metadata:
        (store / "zarr.json").unlink()
    with pytest.raises(OverwriteError, match="store"):
        write_directory(tmp_path / relative_path, "new", overwrite=True)
    with pytest.raises(OverwriteError, match="is a store"):
        make_output_directory(store)


@pytest.mark.parametrize("make_entry", [os.mkdir, os.mkfifo])
def test_file_output_replaces_only_regular_files(path, make_entry):
    make_entry(path)
    with pytest.raises(OverwriteError, match="not a regular file"):
        write_file(path, "new", overwrite=True)


def test_url_is_refused_without_echoing_it():
    with pytest.raises(UserError, match="local path") as raised:
        write_file("s3://key:hunter2@bucket/table.csv", "new")
    assert "hunter2" not in str(raised.value)
