"""The rules that mark an image or a mask as doubtful."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import pandas as pd

MIN_SHARPNESS = 0.5
MIN_BRIGHTNESS = 100
MAX_CLIPPED_FRACTION = 0.4
MIN_ORIGINAL_SIZE = 128
MAX_ATYPICALITY = 2.0
MAX_ATYPICALITY_WITHOUT_CLEAR_LESION = 0.7
MIN_JACCARD = 0.3
MAX_MASK_AREA = 0.98


@dataclass(frozen=True)
class Flag:
    """One reason for doubt.

    Attributes
    ----------
    name : str
        The value in the CSV files and in the result.
    subject : {"image", "mask"}
    description : str
    column : str
        The measurement to show beside a flagged image, and to sort by.
    is_ascending : bool
        Whether the lowest values of `column` are the most doubtful.
    select_rows : callable
        Maps the frame of measurements to a boolean series. A missing value counts as false.
    """

    name: str
    subject: Literal["image", "mask"]
    description: str
    column: str
    is_ascending: bool
    select_rows: Callable[[pd.DataFrame], pd.Series]


def _select_non_dermoscopic(rows: pd.DataFrame) -> pd.Series:
    atypicality = rows["atypicality"]
    is_atypical = (atypicality > MAX_ATYPICALITY) | (
        (atypicality > MAX_ATYPICALITY_WITHOUT_CLEAR_LESION) & rows["low_confidence"]
    )
    return is_atypical & ~rows["blank"]


def _select_repeated_masks(rows: pd.DataFrame) -> pd.Series:
    return rows["given_mask"] & (rows.groupby("mask_hash")["copy_cluster"].transform("nunique") > 1)


FLAGS = (
    Flag("blank", "image", "Black or uniform.", "brightness", True, lambda rows: rows["blank"]),
    Flag(
        "not_dermoscopy",
        "image",
        "More strong edges, green or flat color than dermoscopy has. Dense hair can also cause this.",
        "atypicality",
        False,
        _select_non_dermoscopic,
    ),
    Flag(
        "blurred",
        "image",
        "No part of the image has fine detail.",
        "sharpness",
        True,
        lambda rows: (rows["sharpness"] < MIN_SHARPNESS) & ~rows["blank"],
    ),
    Flag(
        "dark",
        "image",
        "Even the brightest skin is dark.",
        "brightness",
        True,
        lambda rows: (rows["brightness"] < MIN_BRIGHTNESS) & ~rows["blank"],
    ),
    Flag(
        "overexposed",
        "image",
        "Much of the image is pure white.",
        "clipped_fraction",
        False,
        lambda rows: (rows["clipped_fraction"] > MAX_CLIPPED_FRACTION) & ~rows["blank"],
    ),
    Flag(
        "grayscale",
        "image",
        "The image has no color.",
        "brightness",
        True,
        lambda rows: rows["grayscale"] & ~rows["blank"],
    ),
    Flag(
        "low_resolution",
        "image",
        f"The source file's long side is under {MIN_ORIGINAL_SIZE} pixels.",
        "original_size",
        True,
        lambda rows: rows["original_size"] < MIN_ORIGINAL_SIZE,
    ),
    Flag(
        "mask_mismatch",
        "mask",
        "The given mask differs greatly from an automatic mask of high confidence.",
        "jaccard",
        True,
        lambda rows: (rows["jaccard"] < MIN_JACCARD) & ~rows["low_confidence"],
    ),
    Flag(
        "repeated_mask",
        "mask",
        "The same mask is given for different photographs.",
        "area",
        False,
        _select_repeated_masks,
    ),
    Flag(
        "no_lesion",
        "mask",
        "The segmenter finds no lesion, so the image gets no features.",
        "atypicality",
        False,
        lambda rows: (rows["confidence"] == 0) & ~rows["given_mask"],
    ),
    Flag(
        "full_frame",
        "mask",
        "The mask covers nearly the whole image.",
        "area",
        False,
        lambda rows: rows["area"] > MAX_MASK_AREA,
    ),
    Flag("tiny", "mask", "The mask is empty or very small.", "area", True, lambda rows: rows["tiny"]),
    Flag(
        "several_pieces",
        "mask",
        "The mask has several separate components.",
        "area",
        True,
        lambda rows: rows["several_pieces"],
    ),
    Flag(
        "low_confidence",
        "mask",
        "The segmenter is uncertain of its mask.",
        "confidence",
        True,
        lambda rows: rows["low_confidence"] & (rows["confidence"] > 0) & ~rows["given_mask"],
    ),
)


def list_doubtful_images(rows: pd.DataFrame) -> pd.DataFrame:
    """Apply `FLAGS` to measured images.

    Parameters
    ----------
    rows : DataFrame
        `id`, `original_size`, `given_mask`, `mask_hash`, `copy_cluster` and the measurements.

    Returns
    -------
    DataFrame
        One row per image and flag, with `id`, `subject`, `flag`, `measurement` and `value`. Each flag's
        rows start with the most doubtful image.
    """
    frames = []
    for flag in FLAGS:
        is_flagged = flag.select_rows(rows).astype("boolean").fillna(False)
        flagged = rows[is_flagged].sort_values(flag.column, ascending=flag.is_ascending, kind="stable")
        frames.append(
            flagged[["id"]].assign(
                subject=flag.subject,
                flag=flag.name,
                measurement=flag.column,
                value=flagged[flag.column].astype(float),
            )
        )
    return pd.concat(frames, ignore_index=True)
