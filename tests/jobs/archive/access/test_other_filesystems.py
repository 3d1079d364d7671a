import ntpath
import os
import threading
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.servers import FTPServer

from jobs.archive.access import listing, outages
from jobs.io import urls
from tests.jobs.archive.source_files import (
    A,
    build_content,
    get_melanoma_labels,
    load_catalog_images,
    make_lesion_mask,
    scan_locations,
    write_files,
)

FILES = {"set/melanoma/a.jpg": None, "set/nevus/b.jpg": None, "set/masks/a.png": make_lesion_mask()}


@pytest.fixture
def ftp_address(tmp_path):
    authorizer = DummyAuthorizer()
    authorizer.add_user("reader", "s3cret", str(write_files(tmp_path, FILES)))
    server = FTPServer(("127.0.0.1", 0), type("Handler", (FTPHandler,), {"authorizer": authorizer}))
    is_stopping = threading.Event()

    def serve_requests():
        while not is_stopping.is_set():
            server.serve_forever(timeout=0.01, blocking=False)
        server.close_all()

    thread = threading.Thread(target=serve_requests)
    thread.start()
    yield f"127.0.0.1:{server.address[1]}"
    is_stopping.set()
    thread.join()


@pytest.mark.parametrize("path", ["", "/set", "/set/*"])
def test_ftp_source_keeps_host_and_hides_login(ftp_address, tmp_path, path):
    expected = load_catalog_images(scan_locations(tmp_path))
    catalog = scan_locations(f"ftp://reader:s3cret@{ftp_address}{path}")
    assert catalog.entries[0].image.url == f"ftp://{ftp_address}/set/melanoma/a.jpg"
    for name, image in load_catalog_images(catalog).items():
        assert (image.content_hash, image.mask_hash) == (
            expected[name].content_hash,
            expected[name].mask_hash,
        )
    assert get_melanoma_labels(catalog) == {"a": True, "b": False}


def test_azure_container_is_not_taken_for_login():
    location = "abfs://images@account.dfs.core.windows.net/set"
    assert urls.sanitize_location(location) == location


def test_windows_paths_give_labels_and_masks(tmp_path, monkeypatch):
    write_files(tmp_path, FILES)

    def convert_path(path):
        return path.replace("\\", "/").replace("C:", str(tmp_path))

    def scan_directory(path):
        return nullcontext(
            SimpleNamespace(
                name=entry.name,
                path=ntpath.join(path, entry.name),
                is_dir=entry.is_dir,
                is_symlink=entry.is_symlink,
                stat=entry.stat,
            )
            for entry in os.scandir(convert_path(path))
        )

    checks = {
        name: lambda path, name=name: getattr(os.path, name)(convert_path(path))
        for name in ("isdir", "exists")
    }
    windows_os = SimpleNamespace(path=SimpleNamespace(**vars(ntpath) | checks), scandir=scan_directory)
    monkeypatch.setattr(urls, "os", windows_os)
    monkeypatch.setattr(listing, "os", windows_os)
    catalog = scan_locations("C:\\set")
    assert get_melanoma_labels(catalog) == {"a": True, "b": False}
    assert [entry.mask and entry.mask.url for entry in catalog.entries] == ["C:/set/masks/a.png", None]


@pytest.mark.parametrize(("outage_seconds", "is_loaded"), [(60, True), (0, False)])
def test_outage_beyond_retries_is_waited_for(api, disable_backoff, monkeypatch, outage_seconds, is_loaded):
    monkeypatch.setattr(outages, "OUTAGE_SECONDS", outage_seconds)
    api.add_image(A, build_content("a.jpg", None))
    settings = api.make_settings(retries=1)
    catalog = scan_locations("isic:", archive_settings=settings)
    api.faults[A] = [503] * 7
    assert hasattr(load_catalog_images(catalog, settings)[A], "rgb") == is_loaded
