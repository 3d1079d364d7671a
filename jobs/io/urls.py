"""Locations as the user typed them, and in the form that is safe to store or display."""

import os
import re
from typing import NamedTuple
from urllib.parse import quote, unquote

API_PREFIX = "isic:"
CONTAINER_SEPARATOR = "!/"
"""Separates the location of a zip, a tar or an HDF5 file from the name of a member."""

# A secret may contain any character, so it ends only at an "@" that is followed by a valid bucket or
# host. A colon in the first path segment always starts a secret, unless it starts a port number.
# In Azure's container@account, the part before the "@" is no login.
_CREDENTIALS_PATTERN = r"""
    (?<=://)(?:
        (?<=s3://) [^\s/:]* : {character}*? @ (?= [a-z0-9._-]+ (?: / | {end} ) )
      | [^\s/:\[]* : (?! \d+ (?: [/?\#] | {end} ) ) {character}*? @
            (?= (?: [\w.-]+ | \[[\da-fA-F:]+\] ) (?::\d+)? (?: [/?] | {end} ) )
      | (?<!abfs://) (?<!abfss://) (?<!az://) [^\s/?\#]* @
    )
"""
_CREDENTIALS = re.compile(_CREDENTIALS_PATTERN.format(character=".", end="$"), re.VERBOSE)
_CREDENTIALS_IN_TEXT = re.compile(
    _CREDENTIALS_PATTERN.format(character=r"\S", end=r"[:;,)'\"]* (?:\s|$)"), re.VERBOSE
)
_QUERY_IN_TEXT = re.compile(r"(https?://[^\s?]*)\?[^\s'\"]*")
_CHAINED_ZIP = re.compile(r"zip://(.*?)::(.+)")


class Credentials(NamedTuple):
    """The login of `scheme://name:secret@host`."""

    name: str
    secret: str


def make_absolute(location: str) -> str:
    """Make `location` independent of the working directory. Any credentials stay in it."""
    if location.startswith(API_PREFIX):
        return location
    if match := _CHAINED_ZIP.fullmatch(location):
        container = make_absolute(match[2])
        member = match[1].strip("/")
        return f"{container}{CONTAINER_SEPARATOR}{member}" if member and not is_web(container) else container
    location = location.removeprefix("file://")
    if is_local(location):
        # Every location has forward slashes, also on Windows.
        return os.path.abspath(os.path.expanduser(location)).replace(os.path.sep, "/")
    return location if is_web(location) else location.rstrip("/")


def sanitize_location(location: str) -> str:
    """Return the absolute location without login or signature: the only form to store or display."""
    location = make_absolute(location)
    if is_local(location) or location.startswith(API_PREFIX):
        return location
    location = _CREDENTIALS.sub("", location, count=1)
    return re.split("[?#]", location)[0] if is_web(location) else location


def parse_credentials(location: str) -> Credentials | None:
    """Return the percent-decoded login in `location`, if there is one."""
    if not (match := _CREDENTIALS.search(location)):
        return None
    name, _, secret = match[0].removesuffix("@").partition(":")
    return Credentials(unquote(name), unquote(secret))


def quote_credentials(location: str) -> str:
    """Percent-encode the login, so that a URL parser cannot take part of it for the host and echo it."""
    return _CREDENTIALS.sub(lambda match: f"{quote(unquote(match[0][:-1]), safe=':')}@", location, count=1)


def redact_secrets(text: str) -> str:
    """Remove the logins and signatures from the URLs in a message."""
    return _QUERY_IN_TEXT.sub(r"\1", _CREDENTIALS_IN_TEXT.sub("", text))


def is_local(location: str) -> bool:
    """Return whether `location` is a path on this machine."""
    return "://" not in location and not location.startswith(API_PREFIX)


def is_web(location: str) -> bool:
    """Return whether `location` is an HTTP or HTTPS URL."""
    return location.startswith(("http://", "https://"))
