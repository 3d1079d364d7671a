"""List the files at a location: a directory, a file, a glob or a container, local or behind fsspec."""

from __future__ import annotations

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jobs.archive import filenames
from jobs.archive.access.errors import SourceUnavailableError, UnsupportedContainerError, format_access_error
from jobs.archive.access.file_list import FileList, FileListBuilder, LocatorFunction
from jobs.archive.access.filesystem import call_filesystem, format_file_revision
from jobs.archive.access.hdf5 import list_hdf5_members
from jobs.archive.access.tars import list_tar_members
from jobs.archive.access.zips import list_zip_members
from jobs.archive.catalog import FileRef
from jobs.io.output_directory import OUTPUT_MARKER
from jobs.io.urls import CONTAINER_SEPARATOR, is_local, is_web, make_absolute, sanitize_location
from jobs.settings.archive import ArchiveSettings

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

_FileDetails = Iterable[tuple[str, Mapping[str, Any]]]
"""Paths with fsspec's information on them. Its keys depend on the backend."""

_NO_FILES = FileList()
_OUTPUT_MARKERS = (OUTPUT_MARKER, "zarr.json")
_ANY_CONTAINER_SUFFIX = "|".join(map(re.escape, filenames.CONTAINER_SUFFIXES))
_CONTAINER_AND_MEMBER = re.compile(rf"(.*?(?:{_ANY_CONTAINER_SUFFIX}))(?:!(?:/(.*))?)?$", re.I | re.S)
_CONTAINER_SUFFIX = re.compile(rf"(?:{_ANY_CONTAINER_SUFFIX})!$", re.I)
_SYSTEM_DIRECTORY = re.compile(r"\..*|__macosx|@eadir|\$recycle\.bin|.*\.zarr", re.I)
"""Skipped directories that nobody means as input, and that are therefore not reported."""
_SKIPPED_DIRECTORY_REASON = "its name marks thumbnails or regions of interest; give it as a source to read it"
_PARENT_PATH_REASON = "its member name contains '..'; repack the archive with paths inside it"


@dataclass(eq=False)
class Directory:
    """A directory and the files directly in it. A container, such as a zip, counts as a directory."""

    url: str
    root: str
    """The directory that the user gave, or the parent of the file or the glob that they gave."""
    files: FileList = _NO_FILES

    @cached_property
    def path(self) -> tuple[str, ...]:
        """The components of `url`."""
        return tuple(_CONTAINER_SUFFIX.sub("", name) for name in self.url.split("/"))

    @cached_property
    def relative_path(self) -> tuple[str, ...]:
        """The components below `root`."""
        return self.path[self.root.count("/") + 1 :]

    def iter_ancestor_paths(self) -> Iterator[tuple[str, ...]]:
        """Yield `path`, then that of its parent, and so on up to the root's."""
        return (self.path[: len(self.path) - level] for level in range(len(self.relative_path) + 1))

    @cached_property
    def normalized_path(self) -> tuple[str, ...]:
        """`path` without the words that name a content type, such as `images` and `masks`."""
        return filenames.normalize_directory_names(self.path)

    @cached_property
    def origin(self) -> str:
        """The enclosing container, or else the root. Files of two origins may be copies of each other."""
        container, separator, _ = f"{self.url}/".rpartition(CONTAINER_SEPARATOR)
        return container if separator else self.root


def get_local_file_version(status: os.stat_result) -> str:
    """Return the version string of a local file."""
    return f"{status.st_size}:{status.st_mtime_ns}"


def parse_file_size(file_version: str) -> int:
    """Return the size in bytes that starts every file version, or 0 if it is unknown."""
    size = file_version.partition(":")[0]
    return int(size) if size.isdigit() else 0


class DirectoryLister:
    """Lists each location once.

    Attributes
    ----------
    unreachable : dict of str to str
        Why each location, subdirectory or container could not be listed, by URL.
    skipped : dict of str to str
        Why each directory, container or member was deliberately omitted, by URL.
    """

    def __init__(self, archive_settings: ArchiveSettings) -> None:
        self.unreachable: dict[str, str] = {}
        self.skipped: dict[str, str] = {}
        self._archive_settings = archive_settings
        self._directories_by_location: dict[str, list[Directory]] = {}

    def list_directories(self, location: str) -> list[Directory]:
        """Return the directories at and below `location`, including those in containers."""
        location = make_absolute(location)
        if location not in self._directories_by_location:
            try:
                directories = list(self._list_location(location))
            except SourceUnavailableError as error:
                self.unreachable[sanitize_location(location)] = str(error)
                directories = []
            self._directories_by_location[location] = directories
        return self._directories_by_location[location]

    def _list_location(self, location: str) -> Iterable[Directory]:
        url = sanitize_location(location)
        outer_url = url.partition(CONTAINER_SEPARATOR)[0]
        if is_local(location) and os.path.isdir(location):
            return self._expand_containers(self._walk_local_tree(url))
        if glob.has_magic(outer_url) and not (is_local(location) and os.path.lexists(outer_url)):
            return self._expand_containers(self._list_glob(location, url))
        if match := _CONTAINER_AND_MEMBER.match(url):
            if not is_web(location):
                location = location.partition(CONTAINER_SEPARATOR)[0].removesuffix("!")
            return self._list_container(location, f"{match[1]}!", match[2])
        # A file may be readable where listing is not allowed.
        is_file = is_web(url) or filenames.split_extension(url)[1] in filenames.INPUT_EXTENSIONS

        def list_path(filesystem: AbstractFileSystem, path: str) -> list[Directory]:
            files = _build_file_refs((_stat_path if is_file else _find_files)(filesystem, path), url, url)
            first_files = list(islice(files, 2))
            is_single_file = [file.url for file in first_files] == [url]
            root = url.rpartition("/")[0] if is_single_file else url
            return self._group_by_directory(chain(first_files, files), root, _select_locator(location, url))

        return self._expand_containers(call_filesystem(location, list_path, self._archive_settings))

    def _walk_local_tree(self, root: str) -> Iterator[Directory]:
        """Walk depth first with an explicit stack, following links that do not form a cycle."""
        stack = [(root, os.path.realpath(root), frozenset[str]())]
        while stack:
            url, real_path, real_ancestors = stack.pop()
            is_output = url != root and any(os.path.exists(f"{url}/{name}") for name in _OUTPUT_MARKERS)
            if is_output or real_path in real_ancestors:
                continue
            try:
                files, subdirectories = self._scan_local_directory(url)
            except OSError as error:
                self.unreachable[url] = format_access_error(error)
                continue
            yield Directory(url, root, files)
            real_ancestors |= {real_path}
            for child in sorted(subdirectories, key=attrgetter("name"), reverse=True):
                child_path = os.path.join(real_path, child.name)
                # realpath inspects every component, which is too slow for each level of a deep tree.
                real_child_path = os.path.realpath(child_path) if child.is_symlink() else child_path
                stack.append((f"{url.rstrip('/')}/{child.name}", real_child_path, real_ancestors))

    def _scan_local_directory(self, url: str) -> tuple[FileList, list[os.DirEntry[str]]]:
        files = FileListBuilder()
        subdirectories = []
        # DirEntry.path would have a backslash on Windows.
        prefix = url.rstrip("/") + "/"
        with os.scandir(url) as children:
            for child in children:
                if filenames.is_hidden(name := child.name):
                    continue
                try:
                    if not child.is_dir():
                        files.add_file(name, FileRef("", get_local_file_version(child.stat())))
                    elif filenames.is_skipped_directory(name):
                        self._record_skipped_directory(prefix + name, name)
                    else:
                        subdirectories.append(child)
                except OSError as error:
                    # A broken link to a file fails later, on its own. One to a directory hides many files.
                    if "." in name:
                        files.add_file(name, FileRef("", ""))
                    else:
                        self.unreachable[prefix + name] = format_access_error(error)
        return files.build_list(prefix), subdirectories

    def _record_skipped_directory(self, url: str, name: str) -> None:
        if not _SYSTEM_DIRECTORY.fullmatch(name):
            self.skipped[url] = _SKIPPED_DIRECTORY_REASON

    def _list_glob(self, location: str, url: str) -> list[Directory]:
        root = re.split(r"[*?\[]", url)[0].rpartition("/")[0]
        matches = call_filesystem(
            location, lambda filesystem, path: filesystem.glob(path, detail=True), self._archive_settings
        )
        if not matches:
            raise SourceUnavailableError("nothing matches this pattern; check its spelling")
        details = {path: info for path, info in matches.items() if info["type"] != "directory"}
        if not url.endswith("**"):
            for directory_path in sorted(matches.keys() - details.keys()):
                details |= call_filesystem(
                    _add_login(_PathResolver(root).get_url(directory_path), location, url),
                    lambda filesystem, path: filesystem.find(path, detail=True),
                    self._archive_settings,
                )
        if is_local(url):
            details |= {path: {} for path in _find_local_output_markers(details, root)}
        return self._group_by_directory(
            _build_file_refs(details.items(), url, root), root, _select_locator(location, url)
        )

    def _expand_containers(self, directories: Iterable[Directory]) -> Iterator[Directory]:
        for directory in directories:
            yield directory
            for file in _select_containers(directory):
                try:
                    yield from self._list_container(file.locator or file.url, directory.root)
                except UnsupportedContainerError as error:
                    self.skipped[file.url] = str(error)
                except SourceUnavailableError as error:
                    self.unreachable[file.url] = str(error)

    def _list_container(self, location: str, root: str, pattern: str | None = None) -> list[Directory]:
        """List the members that are below the path, or match the glob, in `pattern`."""
        members = _list_members(location, self._archive_settings)
        if pattern:
            members = _iter_matching_members(members, pattern)
        directories = self._group_by_directory(self._iter_inner_members(members), root, lambda _: location)
        for directory in directories:
            for file in _select_containers(directory):
                # Any other nested container is more likely a model or a backup than a source of images.
                reasons = self.unreachable if file.url.lower().endswith(".zip") else self.skipped
                reasons[file.url] = (
                    "a zip or other container inside another is not read; unpack the outer one"
                )
        return directories

    def _iter_inner_members(self, members: Iterable[tuple[str, FileRef]]) -> Iterator[FileRef]:
        for name, member in members:
            if "../" in name and ".." in name.split("/"):
                self.skipped[member.url] = _PARENT_PATH_REASON
            else:
                yield member

    def _group_by_directory(
        self, files: Iterable[FileRef], root: str, get_locator: LocatorFunction | None
    ) -> list[Directory]:
        """Group a flat listing, omitting hidden files, skipped directories and earlier output."""
        files_by_parent: defaultdict[str, FileListBuilder] = defaultdict(FileListBuilder)
        output_parents = []
        for file in files:
            parent, _, name = file.url.rpartition("/")
            if name in _OUTPUT_MARKERS:
                output_parents.append(parent)
            elif not filenames.is_hidden(name):
                files_by_parent[parent].add_file(name, file)
        output_prefixes = tuple(f"{parent}/" for parent in output_parents if parent != root)
        directories = []
        while files_by_parent:
            parent, builder = files_by_parent.popitem()
            if f"{parent}/".startswith(output_prefixes):
                continue
            # A temporary object, because its cached paths are larger than the files of a small directory.
            relative_path = Directory(parent, root).relative_path
            if skipped_name := next(filter(filenames.is_skipped_directory, relative_path), None):
                self._record_skipped_directory(parent, skipped_name)
            else:
                directories.append(Directory(parent, root, builder.build_list(f"{parent}/", get_locator)))
        return sorted(
            directories, key=lambda directory: f"{directory.url}/{next(directory.files.iter_names())}"
        )


def _list_members(location: str, archive_settings: ArchiveSettings) -> Iterable[tuple[str, FileRef]]:
    name = sanitize_location(location).lower()
    if name.endswith(filenames.TAR_SUFFIXES):
        return list_tar_members(location, archive_settings).items()
    if name.endswith(filenames.HDF5_SUFFIXES):
        return list_hdf5_members(location, archive_settings).items()
    return list_zip_members(location, archive_settings)


def _iter_matching_members(
    members: Iterable[tuple[str, FileRef]], pattern: str
) -> Iterator[tuple[str, FileRef]]:
    from fsspec.utils import glob_translate

    expression = re.compile(glob_translate(pattern))
    has_match = False
    for name, member in members:
        if f"{name}/".startswith(f"{pattern}/") or expression.match(name):
            has_match = True
            yield name, member
    if not has_match:
        raise SourceUnavailableError(f"it contains no {pattern}; check the spelling")


def _select_containers(directory: Directory) -> list[FileRef]:
    return directory.files.select_files(filenames.is_container)


def _find_local_output_markers(paths: Iterable[str], root: str) -> list[str]:
    """Find the markers between `root` and the matches of a glob, which the pattern itself misses."""
    parents = set(map(Path, set(map(os.path.dirname, paths))))
    ancestors = parents.union(*(parent.parents for parent in parents))
    markers = ((ancestor / name).as_posix() for ancestor in ancestors for name in _OUTPUT_MARKERS)
    return [marker for marker in markers if marker.startswith(root) and os.path.exists(marker)]


def _stat_path(filesystem: AbstractFileSystem, path: str) -> _FileDetails:
    info = filesystem.info(path)
    return _find_files(filesystem, path) if info["type"] == "directory" else [(info["name"], info)]


def _find_files(filesystem: AbstractFileSystem, path: str) -> _FileDetails:
    if "s3" in filesystem.protocol:
        objects = _iter_s3_objects(filesystem, path)
        if first_object := next(objects, None):
            return chain([first_object], objects)
    details = filesystem.find(path, detail=True)
    if not details:
        filesystem.ls(path)  # Raises the error that `find` suppresses.
    return list(details.items())


def _iter_s3_objects(filesystem: AbstractFileSystem, path: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Yield the objects below `path` page by page. `find` would hold over 1 kB for each."""
    bucket, key, _ = filesystem.split_path(path)
    request = {"Bucket": bucket, "Prefix": f"{key.strip('/')}/" if key else "", **filesystem.req_kw}
    while True:
        page = filesystem.call_s3("list_objects_v2", **request)
        for info in page.get("Contents", ()):
            yield f"{bucket}/{info['Key']}", {**info, "size": info["Size"]}
        if not page.get("IsTruncated"):
            return
        request["ContinuationToken"] = page["NextContinuationToken"]


class _PathResolver:
    """Converts the paths that fsspec lists below `root` to URLs. Those of FTP and SFTP lack the host."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._root_path = root
        if not (is_local(root) or is_web(root)):
            from fsspec.core import strip_protocol

            self._root_path = strip_protocol(root).rstrip("/")

    def get_url(self, path: str) -> str:
        return self._root + path.removeprefix(self._root_path)


def _add_login(file_url: str, location: str, url: str) -> str:
    """Insert the login of `location` into `file_url`. `url` is the sanitized form of `location`."""
    host_start = url.find("://") + len("://")
    return location[: len(location) - len(url) + host_start] + file_url[host_start:]


def _select_locator(location: str, url: str) -> LocatorFunction | None:
    """Return the function that adds the login or the signature of `location` to the URL of a file in it."""
    if is_web(url):
        return lambda _: location
    return None if location == url else lambda file_url: _add_login(file_url, location, url)


def _build_file_refs(details: _FileDetails, url: str, root: str) -> Iterator[FileRef]:
    """Convert an fsspec listing below `root`. Local files get the same versions as in a directory walk."""
    resolver = _PathResolver(root)
    for path, info in details:
        if path.endswith("/"):
            continue
        if is_local(url):
            yield FileRef(path, get_local_file_version(os.stat(path)) if os.path.exists(path) else "")
        else:
            file_version = f"{info['size'] or 0}:{format_file_revision(info)}"
            yield FileRef(url if is_web(url) else resolver.get_url(path), file_version)
