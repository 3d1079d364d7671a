"""Maps the stored label cells of an image to a class of `task=diagnosis`."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from jobs.schema.annotation import Annotation
from jobs.schema.cells import (
    get_column_key,
    get_setting_keys,
    is_hedged,
    is_missing,
    is_unknown_label,
    normalize_label,
    parse_boolean_word,
)

_CLASS_PATTERNS = {
    "MEL": r"mel|melanomas?\b(?! or ).*|lentigo maligna|([a-z]+ )+melanoma( in situ)?",
    "NV": r"nv|nev|moles?|(?!.*(epidermal|seba|comedo|becker|spider|melanom|malign|carcinom))"
    r"([a-z/ ]+ )?(na?ev(us|i)|nevuses)( spilus| nos)?",
    "BCC": r"bcc|([a-z]+ )?basal cell carcinomas?",
    "AKIEC": r"ak|ack|akiec|(solar or )?(actinic|solar) keratos[ie]s( and intraepithelial carcinoma.*)?"
    r"|bowen'?s?( disease)?|intraepithelial carcinoma|(scc|squamous cell carcinoma) in situ.*",
    "BKL": r"bkl|sk|sek|(solar |ink spot )?lentigo( nos)?|melanoacanthoma"
    r"|(seborrho?eic|lichenoid|lichen planus like|(pigmented )?benign) keratos[ie]s"
    r"( like( lesions?)?| and other benign tumou?rs)?",
    "DF": r"df|dermatofibromas?",
    "VASC": r"vasc|vascular( skin)?( lesions?)?|(ha?em)?angiomas?|angiokeratoma|pyogenic granuloma",
    "SCC": r"scc|sccka|keratoacanthoma|(invasive )?squamous cell carcinomas?( invasive| nos)?",
}
DIAGNOSIS_CLASSES = tuple(_CLASS_PATTERNS)
"""The abbreviations of the ISIC challenges, in their usual order."""
DIAGNOSIS_KEYS = frozenset(
    ["diagnosis", "dx", "diagnostic", "label", "class", "category", "classfolder"]
    + [f"{prefix}name" for prefix in ("class", "label", "category", "target", "diagnosis", "dx")]
)
"""The keys of the columns that usually name a diagnosis."""

_BENIGN_CLASSES = ("NV", "BKL", "DF", "VASC")
_HIERARCHY_KEYS = (("diagnosis2", "diagnosis3"), ("iddx2", "iddx3"))
_PH2_CLASSES = {"0": "NV", "1": "NV", "2": "MEL"}
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")
_BRACKETED = re.compile(r"[(\[]([^)\]]*)[)\]]")
_DECORATION = re.compile(r"^(class ?)?[\d\W]+|\b(images?|imgs?|photos?|n ?=|\d[\d.,]*k?)(?!\w)|[,.]")

_get_key = lru_cache(maxsize=4096)(get_column_key)


def get_diagnosis_class(annotation: Annotation, label_columns: tuple[str, ...] = ()) -> str | None:
    """Return the ISIC class of an image.

    Parameters
    ----------
    annotation : Annotation
        The image's stored labels and table cells.
    label_columns : tuple of str
        The setting `labels.label`. Such a column takes precedence over all others.

    Returns
    -------
    str or None
        One of `DIAGNOSIS_CLASSES`. None if the diagnosis is unknown, too general or in no class, or if
        the columns disagree.
    """
    if annotation.conflict:
        return None
    cells = _index_cells(annotation)
    classes = {match_class(cells[key]) for key in get_setting_keys(label_columns) if key in cells} - {None}
    classes = classes or _find_classes(cells)
    if annotation.melanoma:
        return "MEL" if classes <= {"MEL", None} else None
    if len(classes) != 1:
        return None
    (class_name,) = classes
    # The binary labels reflect hedged diagnoses, and corrections that were made in another column.
    is_contradicted = class_name == "MEL" or (annotation.malignant and class_name in _BENIGN_CLASSES)
    return None if is_contradicted else class_name


def get_custom_class(annotation: Annotation, class_columns: tuple[str, ...]) -> str | None:
    """Return the cell in the column that `labels.classes` names, or None if it is missing or undecided."""
    cells = _index_cells(annotation)
    cell = next((cells[key] for key in get_setting_keys(class_columns) if key in cells), "")
    return None if is_unknown_label(cell) else cell


@lru_cache(maxsize=4096)
def match_class(text: str) -> str | None:
    """Return the class in a cell, or in a name such as `4. Basal Cell Carcinoma (BCC) 3323`, or None."""
    if is_hedged(text):
        return None
    names = [_BRACKETED.sub(" ", spelling) for spelling in (text, _CAMEL_CASE_BOUNDARY.sub(" ", text))]
    for name in [*names, *filter(str.isupper, _BRACKETED.findall(text))]:
        words = " ".join(_DECORATION.sub(" ", normalize_label(name)).split())
        for class_name, pattern in _CLASS_PATTERNS.items():
            if re.fullmatch(pattern, words):
                return class_name
    return None


def sort_class_names(names: Sequence[str]) -> tuple[str, ...]:
    """Sort ISIC classes in their usual order, and other names alphabetically after them."""
    ranks = {name: rank for rank, name in enumerate(DIAGNOSIS_CLASSES)}
    return tuple(sorted(names, key=lambda name: (ranks.get(name, len(ranks)), name)))


def _index_cells(annotation: Annotation) -> dict[str, str]:
    cells = {_get_key(name): cell for name, cell in annotation.metadata.items()}
    # In a one-hot table, the name of the marked column is the diagnosis.
    for name, cell in annotation.metadata.items():
        if match_class(name) and parse_boolean_word(cell):
            cells[f"marked {name}"] = name
    return cells


def _find_classes(cells: Mapping[str, str]) -> set[str | None]:
    """Return the classes that the columns name. None stands for a diagnosis that is in no class."""
    for category_key, name_key in _HIERARCHY_KEYS:
        if not is_missing(cells.get(category_key, "")):
            return {_match_hierarchy(cells[category_key], cells.get(name_key, ""))}
    for keys in (cells.keys() & DIAGNOSIS_KEYS, [key for key in cells if key.startswith("marked ")]):
        if classes := {match_class(cells[key]) for key in keys} - {None}:
            return classes
    if cells.get("clinicaldiagnosis") in _PH2_CLASSES and "bluewhitishveil" in cells:
        return {_PH2_CLASSES[cells["clinicaldiagnosis"]]}
    # The third class of ISIC 2017 has no column.
    if all(parse_boolean_word(cells.get(key, "")) is False for key in ("melanoma", "seborrheickeratosis")):
        return set() if "nevus" in cells else {"NV"}
    return set()


@lru_cache(maxsize=4096)
def _match_hierarchy(category: str, name: str) -> str | None:
    """Map levels 2 and 3 of the ISIC Archive's taxonomy."""
    category = normalize_label(category)
    if category.startswith("malignant melanocytic"):
        return "MEL"
    if category.startswith("collision"):
        return None
    if (category.startswith("benign") and category.endswith("vascular")) or category.startswith(
        "hemorrhagic"
    ):
        return "VASC"
    if category.startswith("benign melanocytic") and is_unknown_label(name):
        return "NV"
    return match_class(name)
