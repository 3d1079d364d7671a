"""Settings for sources and for label tables."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from features.section import CommaSeparated, Section

# `--set labels.positive=1` and TOML give numbers, which are compared with cells as text.
_TextList = CommaSeparated[Annotated[str, BeforeValidator(str)]]


class ArchiveSettings(Section):
    """How sources are accessed, and which of their images are used."""

    api_url: str = Field("https://api.isic-archive.com/api/v2", pattern=r"^https?://[^@?]+$")
    """The base URL of the ISIC API."""
    api_requests_per_second: float = Field(20, gt=0)
    """The rate limit of a whole run for requests to the API, including image downloads."""
    api_batches: int = Field(4, ge=1)
    """The maximum number of batches that download from the API at once. They share the rate limit."""
    timeout: float = Field(30, gt=0)
    """The number of seconds without a response after which a request fails."""
    retries: int = Field(4, ge=0)
    """The maximum number of times that a failed request is repeated within one run."""
    anonymous: bool | None = None
    """Whether to read S3 without credentials. If unset, they are used only if a bucket requires them."""
    dermoscopic_only: bool = True
    """Exclude images that a table or the API marks as clinical, total-body or confocal."""
    keep_synthetic: bool = False
    """Keep images whose `image_manipulation` is `synthetic`."""
    max_megapixels: float = Field(120, gt=0)
    """The size limit of an image or a mask. A larger one is rejected before it is decoded."""


class LabelSettings(Section):
    """The columns and values of custom label tables. A column may have several names, one for each table."""

    id: _TextList = ()
    """The column that names the image, as a file name with or without directories."""
    label: _TextList = ()
    """The column with the diagnosis. If it is set, no other column is compared with it."""
    classes: _TextList = ()
    """The column whose values are the classes of `task=diagnosis`. If it is unset, ISIC classes are used."""
    patient: _TextList = ()
    """The column with the patient ID."""
    lesion: _TextList = ()
    """The column with the lesion ID."""
    source: _TextList = ()
    """The column with the hospital. Equal patient IDs are separate only if their hospitals differ."""
    positive: _TextList = ()
    """The label values, or class directory names, that are positive."""
    negative: _TextList = ()
    """The values that are negative. If it is empty, all values are that are neither positive nor unknown."""
    unknown: _TextList = ()
    """The values to leave unlabelled, in addition to an empty cell, `unknown`, `NA` and the like."""
