"""`--prune` removes deleted images, but not those of a disk that is not mounted."""

import shutil

import pytest

from jobs.errors import SourceError
from jobs.status import status
from tests.support import get_image_id, get_image_path


@pytest.mark.parametrize("leaves_mount_point", [False, True])
@pytest.mark.parametrize("has_second_source", [False, True])
def test_prune_refuses_source_without_images(
    run_extract, lesions, store, tmp_path, leaves_mount_point, has_second_source
):
    sources = [lesions]
    if has_second_source:
        sources.append(tmp_path / "second")
        sources[1].mkdir()
        shutil.move(get_image_path(lesions, 0), sources[1])
    run_extract(*sources)
    shutil.rmtree(lesions / "images")
    if leaves_mount_point:
        (lesions / "images").mkdir()
    with pytest.raises(SourceError, match="mounted"):
        run_extract(prune=True)
    assert status(store=store)["images"] == 12
    if has_second_source:
        assert run_extract(prune=True, forget=lesions)["images"] == 1


def test_prune_refuses_empty_subdirectory_until_it_is_deleted(run_extract, lesions, store):
    mount_point = lesions / "images" / "clinic"
    (mount_point / "2024").mkdir(parents=True)
    for index in (0, 1):
        shutil.move(get_image_path(lesions, index), mount_point / "2024")
    run_extract(lesions)
    shutil.rmtree(mount_point / "2024")
    with pytest.raises(SourceError, match=r"2 images of .*clinic"):
        run_extract(prune=True)
    mount_point.rmdir()
    assert run_extract(prune=True)["removed"] == [get_image_id(0), get_image_id(1)]
