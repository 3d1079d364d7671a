"""The labels, grouping IDs and metadata of one image."""

from msgspec import Struct


class Annotation(Struct, frozen=True, omit_defaults=True, gc=False):
    """The merged data of the label tables, the API and the class directory of one image.

    The field names are part of the store format.
    """

    melanoma: bool | None = None
    """The label of the melanoma task, or None if it is unknown."""
    malignant: bool | None = None
    """The label of the malignancy task, or None if it is unknown."""
    conflict: str = ""
    """The tables or columns that disagree about the diagnosis. Empty if there is no conflict."""
    patients: tuple[str, ...] = ()
    """Aliases of the patient, in the format of `jobs.schema.aliases`."""
    lesions: tuple[str, ...] = ()
    """Aliases of the lesion, in the same format."""
    centre: str = ""
    """The hospital as the table spells it. Empty if it is unknown."""
    metadata: dict[str, str] = {}
    """The non-empty cells of the image's rows, by column name."""
