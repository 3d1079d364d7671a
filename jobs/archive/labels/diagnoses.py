"""Parses label text into the labels of both tasks, and merges the labels of several origins."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from jobs.schema.cells import is_hedged, is_missing, is_unknown_label, normalize_label, parse_boolean_word


class Diagnosis(NamedTuple):
    """The label of each task, or None where it is unknown."""

    melanoma: bool | None = None
    malignant: bool | None = None


class MergedDiagnosis(NamedTuple):
    diagnosis: Diagnosis
    conflict: str | None = None
    """What each origin says, if they disagree."""


class UnrecognizedLabelError(ValueError):
    """A label value has no known meaning."""

    def __init__(self, value: str) -> None:
        super().__init__(value)
        self.value = value


UNKNOWN = Diagnosis()
MELANOMA = Diagnosis(True, True)
BENIGN = Diagnosis(False, False)
CARCINOMA = Diagnosis(False, True)
MALIGNANT = Diagnosis(None, True)
NOT_MELANOMA = Diagnosis(False, None)

_DESCRIPTIONS = {
    MELANOMA: "melanoma",
    BENIGN: "benign",
    CARCINOMA: "malignant, not melanoma",
    MALIGNANT: "malignant",
    NOT_MELANOMA: "not melanoma",
}

_NEGATED_MELANOMA = re.compile(r"(non|not|no) ?(mel|melanomas?)")
_NEGATED_MALIGNANCY = re.compile(r"(non|not|no) ?(cancer(ous)?|malignan(t|cy))")
_DIAGNOSIS_PATTERNS = {
    MELANOMA: re.compile(
        r"mel|melanomas?\b(?! or ).*|lentigo maligna( melanoma)?"
        r"|((malignant|invasive|in situ|nodular|superficial spreading|acral|lentiginous|amelanotic) )+"
        r"melanoma"
    ),
    CARCINOMA: re.compile(
        r"bcc|scc|((basal|squamous|merkel) cell )?carcinomas?( in situ)?|bowen'?s?( disease)?"
    ),
    MALIGNANT: re.compile(r"malignant|(skin )?cancer|cancerous"),
    NOT_MELANOMA: re.compile(
        r"ak|ack|akiec|(actinic|solar) keratos[ie]s|others?|miscellaneous|adnexal tumou?r"
    ),
    BENIGN: re.compile(
        r"benign\b.*|nv|nev|bkl|df|vasc|sk|sek|moles?|scar|verruca|ephelis|acrochordon|cafe au lait macule"
        r"|(normal|healthy)( skin)?"
        r"|([a-z/ ]+ )?(na?ev(us|i)|nevuses)( spilus| nos)?|(solar )?lentigo( nos| simplex)?"
        r"|(mucosal )?melanosis|(dermato|neuro|angio)fibroma( or fibrous papule)?"
        r"|(seborrho?eic|lichenoid|pigmented benign) keratos[ie]s( and other benign tumou?rs)?"
        r"|(ha?em)?angioma|angiokeratoma|vascular lesions?|pyogenic granuloma|clear cell acanthoma"
        r"|sebaceous (adenoma|hyperplasia)"
    ),
}
_NON_MELANOMA_CANCER = re.compile(
    r"(?!.*melano)(malignant .* proliferations.*|merkel cell .*|skin metastasis.*|lympho.*)"
)


def parse_boolean(text: str) -> bool | None:
    """Parse a yes/no cell, giving None for an unknown label. Raise `UnrecognizedLabelError` otherwise."""
    value = parse_boolean_word(text)
    if value is not None or is_unknown_label(text):
        return value
    try:
        return {0.0: False, 1.0: True}[float(text)]
    except (KeyError, ValueError):
        raise UnrecognizedLabelError(text) from None


def match_diagnosis(text: str) -> Diagnosis | None:
    """Return the diagnosis that `text` names without hedging, or None."""
    label = normalize_label(text)
    if _NEGATED_MELANOMA.fullmatch(label):
        return NOT_MELANOMA
    if _NEGATED_MALIGNANCY.fullmatch(label):
        return BENIGN
    if is_hedged(label):
        return None
    for diagnosis, pattern in _DIAGNOSIS_PATTERNS.items():
        if pattern.fullmatch(label):
            return None if diagnosis == BENIGN and re.search("melanom|malign", label) else diagnosis
    return None


def parse_diagnosis(text: str) -> Diagnosis:
    """Parse the name of a diagnosis, or a yes/no value that applies to both tasks.

    Raises
    ------
    UnrecognizedLabelError
        If `text` is neither, and is not an unknown label.
    """
    if diagnosis := match_diagnosis(text):
        return diagnosis
    value = parse_boolean(text)
    return Diagnosis(value, value)


def parse_hierarchy(first_level: str, second_level: str) -> Diagnosis:
    """Parse `diagnosis_1` and `diagnosis_2` of the ISIC Archive, either of which may be empty."""
    category = normalize_label(second_level)
    if category.startswith("malignant melanocytic proliferations"):
        return MELANOMA
    if category == "indeterminate epidermal proliferations":
        return NOT_MELANOMA  # Actinic keratosis and actinic cheilitis.
    if not first_level and category.startswith(("benign ", "malignant ")):
        first_level = category.partition(" ")[0]
    diagnosis = parse_diagnosis(first_level)
    if diagnosis != MALIGNANT or is_missing(category) or category.startswith("collision"):
        return diagnosis
    if _NON_MELANOMA_CANCER.fullmatch(category):
        return CARCINOMA
    raise UnrecognizedLabelError(second_level)


def merge_diagnoses(statements: Sequence[tuple[str, Diagnosis]]) -> MergedDiagnosis:
    """Combine the diagnoses of one image.

    Parameters
    ----------
    statements : sequence of (origin, Diagnosis)
        Each diagnosis with the table, column or directory that it comes from.

    Returns
    -------
    MergedDiagnosis
        If the diagnoses are compatible, every label that any of them gives. Otherwise the conflict, and
        only the labels that all of them give.
    """
    known = [(origin, diagnosis) for origin, diagnosis in statements if diagnosis != UNKNOWN]
    melanoma_labels = {diagnosis.melanoma for _, diagnosis in known}
    malignant_labels = {diagnosis.malignant for _, diagnosis in known}
    if {True, False} <= melanoma_labels or {True, False} <= malignant_labels:
        descriptions = dict.fromkeys(
            f"{origin} says {_DESCRIPTIONS[diagnosis]}" for origin, diagnosis in known
        )
        return MergedDiagnosis(
            intersect_diagnoses([diagnosis for _, diagnosis in known]), "; ".join(descriptions)
        )
    return MergedDiagnosis(
        Diagnosis(_get_only_label(melanoma_labels - {None}), _get_only_label(malignant_labels - {None}))
    )


def intersect_diagnoses(diagnoses: Sequence[Diagnosis]) -> Diagnosis:
    """Return the labels that all of `diagnoses` have in common."""
    return Diagnosis(
        _get_only_label({diagnosis.melanoma for diagnosis in diagnoses}),
        _get_only_label({diagnosis.malignant for diagnosis in diagnoses}),
    )


def _get_only_label(labels: set[bool | None]) -> bool | None:
    return next(iter(labels)) if len(labels) == 1 else None
