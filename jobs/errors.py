"""Errors that a user can act on."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from features.errors import Unavailable


class UserError(Exception):
    """An expected failure. The message names the file or parameter, the cause and the remedy.

    Parameters
    ----------
    message : str
        Text for the user.
    result : mapping, optional
        The command's result, if it ran to completion before it was judged a failure.

    Attributes
    ----------
    result : dict
        That result, or an empty dict.
    """

    def __init__(self, message: str, *, result: Mapping[str, Any] | None = None) -> None:
        super().__init__(message)
        self.result = dict(result or {})


class ConfigError(UserError):
    """A setting, an option or a configuration file is invalid."""


class SourceError(UserError):
    """An image source, a mask or a label table cannot be used."""


class ModelError(UserError):
    """A saved model cannot be loaded, or does not match the features that it is given."""


class OverwriteError(UserError):
    """Writing an output would destroy something that the overwrite rule protects."""


@contextmanager
def convert_dependency_errors() -> Iterator[None]:
    """Raise `UserError` if a feature family in the block lacks a package, a file or model weights."""
    try:
        yield
    except Unavailable as error:
        raise UserError(str(error)) from error
