"""Comparison of how two sets of images were resampled and segmented."""

import pandas as pd

from jobs.schema.results.metrics import PreprocessingSummary

SCALE_RATIO_THRESHOLD = 1.5
MASK_FRACTION_THRESHOLD = 0.5


def summarize_preprocessing(rows: pd.DataFrame) -> PreprocessingSummary:
    """Summarize the columns `scale` (working size / original size) and `mask_source`."""
    return PreprocessingSummary(
        scale_quartiles=rows["scale"].quantile([0.25, 0.5, 0.75]).tolist(),
        mask_sources=rows["mask_source"].value_counts(normalize=True).to_dict(),
    )


def build_shift_warnings(training: PreprocessingSummary, scored: PreprocessingSummary) -> list[str]:
    """Warn where the scored images were preprocessed very differently from the training images."""
    warnings = []
    _, training_median, _ = training["scale_quartiles"]
    _, scored_median, _ = scored["scale_quartiles"]
    if max(training_median / scored_median, scored_median / training_median) >= SCALE_RATIO_THRESHOLD:
        warnings.append(
            "These images were resampled very differently from the training images: by a median scale of "
            f"{scored_median:.2f}, against {training_median:.2f}. "
            "Texture and fractal features depend on the scale."
        )
    for mask_source, fraction in scored["mask_sources"].items():
        training_fraction = training["mask_sources"].get(mask_source, 0)
        if fraction - training_fraction > MASK_FRACTION_THRESHOLD:
            warnings.append(
                f"{fraction:.0%} of these images have {mask_source} masks, against {training_fraction:.0%} "
                "of the training images. Border and shape features depend on the segmentation method."
            )
    return warnings
