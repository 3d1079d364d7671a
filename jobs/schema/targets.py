"""The classification targets that the setting `task` selects."""

from dataclasses import dataclass

DIAGNOSIS_TASK = "diagnosis"

Label = bool | str
"""A stored label: whether the image is positive, or its class name in `task=diagnosis`."""


@dataclass(frozen=True)
class Target:
    """What a model predicts.

    Attributes
    ----------
    name : str
        Value of the setting `task`.
    class_names : tuple of str
        Display name of each class, indexed by label. Those of `task=diagnosis` depend on the data.
    """

    name: str
    class_names: tuple[str, ...]

    @property
    def class_count(self) -> int:
        return len(self.class_names)

    @property
    def has_positive_class(self) -> bool:
        """Whether label 1 is detected at a threshold. Otherwise all classes are treated alike."""
        return self.name != DIAGNOSIS_TASK


MELANOMA = Target("melanoma", ("non-melanoma", "melanoma"))
MALIGNANT = Target("malignant", ("benign", "malignant"))
TARGETS = {target.name: target for target in (MELANOMA, MALIGNANT)}
"""The binary targets. Each name is also the field of `Annotation` that holds the label."""
