"""Normalization of the cells and the column names of label tables."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

_INTEGER = re.compile(r"(-?\d+)(?:[.,]0+)?")
_SEPARATORS = re.compile(r"[\s_-]+")
_MISSING = re.compile(
    r"|\?+|n/? ?a|#n/a|n\.a\.?|nan|null|none|<na>|unk|unknown|missing|not (known|available)"
)
_UNDECIDED = re.compile(
    r"un(labell?ed|certain|sure|clear|determined|diagnosed|classified|specified|defined|rated|gradable)"
    r"|pending|tbd|inconclusive|equivocal|indeterminate.*|aimp|\.+|n[./]d\.?|#(value!|ref!|name\?|null!)"
    r"|not (biopsied|diagnosed|done|recorded|assessed|applicable|specified|labell?ed)"
    r"|no (diagnosis|label|data|biopsy|result)|unbekannt|inconnu|desconocido"
    r"|atypical (melanocytic (proliferation|neoplasm)|spitz tumou?r)"
)
_HEDGE = re.compile(
    r"\?|\b(suspect\w*|suspicio\w+|possibl\w+|probabl\w+|exclu\w+|rule\w* out|vs|no|not|non|negative|free)\b"
)
_BOOLEAN_VALUES = {
    **dict.fromkeys(["1", "true", "yes", "y", "x", "positive", "pos", "+"], True),
    **dict.fromkeys(["0", "false", "no", "n", "negative", "neg"], False),
}


def normalize_text(text: str) -> str:
    """Remove differences of letter case and Unicode form."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFKC", text.casefold())


def get_column_key(name: str) -> str:
    """Remove letter case, spaces and punctuation from a column name."""
    return re.sub(r"[\W_]+", "", normalize_text(name))


def get_setting_keys(names: tuple[str, ...]) -> tuple[str, ...]:
    """Return the column keys of a setting, whose items may be one name that was split at its commas."""
    return tuple(map(get_column_key, ("".join(names), *names))) if names else ()


def normalize_label(text: str) -> str:
    """Remove differences of letter case, spacing and number format from a cell."""
    if text.isalnum():
        return normalize_text(text)
    number = _INTEGER.fullmatch(text.replace("\N{MINUS SIGN}", "-"))
    return number[1] if number else _SEPARATORS.sub(" ", normalize_text(text)).strip()


def is_missing(text: str) -> bool:
    """Return whether a cell is empty or a missing-value marker such as `NA`."""
    return bool(_MISSING.fullmatch(normalize_label(text)))


def is_unknown_label(text: str) -> bool:
    """Return whether a cell is missing or states that the diagnosis is undecided."""
    return is_missing(text) or bool(_UNDECIDED.fullmatch(normalize_label(text)))


def parse_code(text: str) -> int | None:
    """Return the integer in a cell, or None if it holds anything else."""
    number = _INTEGER.fullmatch(normalize_label(text))
    return int(number[1]) if number else None


def is_hedged(text: str) -> bool:
    """Return whether a cell doubts or negates the diagnosis that it names."""
    return bool(_HEDGE.search(normalize_label(text)))


def parse_boolean_word(text: str) -> bool | None:
    """Return the value of a cell such as `1.0`, `X` or `no`, or None if it holds anything else."""
    return _BOOLEAN_VALUES.get(normalize_label(text))


def unify_spellings(cells: Iterable[str]) -> dict[str, str]:
    """Map each cell to the most frequent of the cells that have the same normalized form."""
    counts = Counter(cells)
    spellings: dict[str, str] = {}
    for cell, _ in counts.most_common():
        spellings.setdefault(normalize_label(cell), cell)
    return {cell: spellings[normalize_label(cell)] for cell in counts}
