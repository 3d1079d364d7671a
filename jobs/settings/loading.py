"""Combines the defaults, a store's settings, a TOML file and overrides into validated settings."""

import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

import configs
from features.errors import Unavailable
from features.registry import is_family, register_family
from features.section import split_items
from jobs.errors import ConfigError
from jobs.io.types import Config, Location, Overrides
from jobs.io.urls import redact_secrets
from jobs.settings.model import UNPERSISTED_SETTINGS, Settings

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

PRESET_DIRECTORY = Path(configs.__file__).parent

_MAX_REPORTED_ERRORS = 3
# A malformed URL cannot be parsed for its secret, so any text that may hold one is hidden entirely.
_SECRET_PATTERN = re.compile(r"://|@|\?.*=|passw|secret|token|credential", re.IGNORECASE)
_HIDDEN_TEXT = "<hidden>"


def load_settings(
    config: Config = None, overrides: Overrides = (), stored_settings: Mapping[str, Any] | None = None
) -> Settings:
    """Validate the defaults, `stored_settings`, `config` and `overrides`, in increasing precedence.

    Parameters
    ----------
    config : str or path-like, optional
        TOML file or preset name.
    overrides : str, sequence of str or mapping, optional
        `key=value` strings, or values by dotted key.
    stored_settings : mapping, optional
        Nested settings saved in a store or a model.

    Returns
    -------
    Settings

    Raises
    ------
    ConfigError
        If the file is unreadable, a key is unknown or a value is invalid.
    """
    run_values = merge_tables({} if config is None else read_config(config), parse_overrides(overrides))
    _register_plugins(run_values.get("plugins", ()))
    # A store may hold the section of a plug-in family that is not installed here.
    persisted_keys = Settings.model_fields.keys() - UNPERSISTED_SETTINGS
    values = {
        key: value
        for key, value in (stored_settings or {}).items()
        if key in persisted_keys or is_family(key)
    }
    return _validate_settings(merge_tables(values, run_values))


def update_settings(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    """Return a validated copy of `settings` with `changes`, which are values by dotted key."""
    values = settings.model_dump(by_alias=True, exclude_unset=True)
    return _validate_settings(merge_tables(values, parse_overrides(changes)))


def parse_overrides(overrides: Overrides, option_values: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Convert overrides in any accepted form to one nested dict, which is itself valid as overrides.

    Parameters
    ----------
    overrides : str, sequence of str or mapping
        `key=value` strings, or values by dotted key.
    option_values : mapping, optional
        Values of dedicated options such as `--families`, by dotted key. They take precedence over
        `overrides`, except those that are None or empty.
    """
    pairs: Iterable[tuple[str, Any]]
    if isinstance(overrides, Mapping):
        pairs = overrides.items()
    else:
        pairs = map(_parse_assignment, [overrides] if isinstance(overrides, str) else overrides or ())
    option_pairs = [(key, value) for key, value in (option_values or {}).items() if value]
    values: dict[str, Any] = {}
    for key, value in [*pairs, *option_pairs]:
        for component in reversed(key.split(".")):
            value = {component: value}
        values = merge_tables(values, value)
    return values


def read_config(config: Location) -> dict[str, Any]:
    """Parse a local TOML file or a preset. A file takes precedence over a preset of the same name."""
    name = os.fspath(config)
    presets = {path.stem: path for path in sorted(PRESET_DIRECTORY.rglob("*.toml"))}
    path = Path(os.path.expanduser(name))
    if not os.path.exists(path) or path.is_dir():
        if name not in presets:
            raise ConfigError(
                f"The configuration {_hide_secret(name)} is neither a local file nor a preset. "
                f"The presets are: {', '.join(presets)}."
            )
        path = presets[name]
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text, which TOML requires. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}.") from None


def merge_tables(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Merge nested mappings recursively. Values in `changes` take precedence."""
    merged = dict(base)
    for key, value in changes.items():
        is_nested = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = merge_tables(base[key], value) if is_nested else value
    return merged


def _register_plugins(paths: object) -> None:
    for path in split_items(paths):
        try:
            register_family(str(path))
        except Unavailable as error:
            raise ConfigError(f"Invalid setting plugins: {redact_secrets(str(error))}.") from error


def _parse_assignment(assignment: str) -> tuple[str, Any]:
    key, separator, value = assignment.partition("=")
    if not separator:
        raise ConfigError(f"Invalid --set {_hide_secret(key)}: expected key=value, as in --set size=256.")
    if "://" in key:
        raise ConfigError("Invalid --set: expected key=value, not a URL.")
    try:
        return key.strip(), tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key.strip(), value.strip()


def _validate_settings(values: Mapping[str, Any]) -> Settings:
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        messages = [_format_error(details) for details in error.errors()[:_MAX_REPORTED_ERRORS]]
    # Raised outside the handler, because the pydantic error quotes the rejected values.
    raise ConfigError(" ".join(messages))


def _format_error(details: "ErrorDetails") -> str:
    key = ".".join(component for component in details["loc"] if isinstance(component, str))
    if details["type"] == "extra_forbidden":
        return f"There is no setting named {key}; docs/configuration.md lists them."
    reason = details["msg"].removeprefix("Value error, ").rstrip(".")
    value = details["input"]
    if isinstance(value, Mapping):
        return f"Invalid setting {key}: {reason}."
    # cluster.arguments is passed to arbitrary classes, and may hold tokens under any name.
    if key.startswith("cluster.arguments") or _SECRET_PATTERN.search(repr(value)):
        # The message of a custom validator may quote part of the value.
        reason = "the value is not accepted" if details["type"] == "value_error" else reason
        return f"Invalid setting {key}={_HIDDEN_TEXT}: {reason}."
    return f"Invalid setting {key}={value!r}: {reason}."


def _hide_secret(text: str) -> str:
    return _HIDDEN_TEXT if _SECRET_PATTERN.search(text) else text
