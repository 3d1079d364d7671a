"""Locating, downloading and hashing a model's files, on disk or on the Hugging Face Hub."""

import hashlib
import logging
from contextlib import suppress
from functools import cache
from pathlib import Path

from features.errors import Unavailable

# Pickles and Python files are excluded, because loading them would execute the model author's code.
_FILE_PATTERNS = [
    "config.json",
    "preprocessor_config.json",
    "model*.safetensors",
    "model.safetensors.index.json",
]


def is_local_model(model: str) -> bool:
    """Return whether the `model` setting is a path rather than a Hub name."""
    path = Path(model).expanduser()
    return path.is_dir() or path.is_absolute() or model.startswith((".", "~")) or model.endswith(".onnx")


def is_onnx_file(model: str) -> bool:
    """Return whether the `model` setting is the path of an ONNX file."""
    return model.endswith(".onnx") and not Path(model).is_dir()


def locate_model(model: str, weights_id: str) -> Path:
    """Return the directory or ONNX file that contains exactly the pinned weights. Raises `Unavailable`."""
    if not is_local_model(model):
        return download_model(model, weights_id)
    if hash_local_model(Path(model)) != weights_id:
        raise Unavailable(
            f"the files of the embedding model {model!r} changed during the run; rerun the command"
        )
    return Path(model)


def hash_local_model(path: Path) -> str:
    """Return a digest of a model directory or of an ONNX model's files. It is part of stored fingerprints."""
    try:
        files = _list_onnx_files(path) if is_onnx_file(str(path)) else _list_directory_files(path)
        file_hashes = [(name, _hash_file(file, file.stat().st_ctime_ns)) for name, file in files.items()]
    except OSError as error:
        raise Unavailable(
            f"cannot read the embedding model {path} ({error}); check its path and permissions"
        ) from error
    return "sha256:" + hashlib.sha256(repr(file_hashes).encode()).hexdigest()


def _list_directory_files(directory: Path) -> dict[str, Path]:
    if not _contains_model(directory):
        raise Unavailable(
            f"{directory} does not contain config.json and model.safetensors; "
            "use a model directory that `save_pretrained` wrote and that every worker can read"
        )
    paths = sorted(path for pattern in _FILE_PATTERNS for path in directory.glob(pattern))
    return {path.name: path for path in paths}


def _list_onnx_files(path: Path) -> dict[str, Path]:
    """Return the model, its external weights and its preprocessor. Renaming the model changes no key."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        tensors = onnx.load(path, load_external_data=False).graph.initializer
    except DecodeError as error:
        raise Unavailable(f"{path} is not a valid ONNX file; export the model again") from error
    names = {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
    names.update(file.name for file in path.parent.glob("preprocessor_config.json"))
    return {"": path} | {name: path.parent / name for name in sorted(names)}


@cache
def _hash_file(path: Path, _change_time_ns: int) -> str:
    """The change time is only part of the cache key, so that a modified file is hashed again."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def download_model(name: str, revision: str) -> Path:
    """Return the model's directory in the Hub cache, whose name is the commit hash.

    No network access is needed if `revision` is a commit that is already cached. Raises `Unavailable`.
    """
    from huggingface_hub import snapshot_download
    from huggingface_hub.file_download import REGEX_COMMIT_HASH

    try:
        if REGEX_COMMIT_HASH.fullmatch(revision):
            with suppress(FileNotFoundError):
                directory = Path(
                    snapshot_download(
                        name, revision=revision, allow_patterns=_FILE_PATTERNS, local_files_only=True
                    )
                )
                if _contains_model(directory):
                    return directory
        logging.getLogger("dermascale.features").info("Downloading the embedding model %s", name)
        directory = Path(snapshot_download(name, revision=revision, allow_patterns=_FILE_PATTERNS))
    except Exception as error:  # The Hub's exceptions share no base class with those of its HTTP library.
        raise Unavailable(
            f"cannot download the embedding model {name!r} at revision {revision} "
            f"({summarize_error(error)}); "
            "check the name, download it on another machine into a shared HF_HOME, "
            "or use a model directory"
        ) from error
    if not _contains_model(directory):
        raise Unavailable(
            f"the embedding model {name!r} does not provide config.json and model.safetensors; "
            "choose a model that does"
        )
    return directory


def summarize_error(error: BaseException) -> str:
    """Return the first line of an exception's message, or its class name if the message is empty."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _contains_model(directory: Path) -> bool:
    return (directory / "config.json").is_file() and any(directory.glob("model*.safetensors"))
