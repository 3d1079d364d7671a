"""Decides which patient or lesion aliases may refer to the same patient or lesion.

An alias is a public ID (`IP_0000001`), `<scope>/<patient>`, `<scope>/<lesion>` or
`<patient alias>/<lesion>`. The scope is the normalized hospital name or, if the row has none,
`<table name>-<CRC of its URL>`. Stores hold aliases in this format, and saved models hold their hashes.

Equal IDs are joined unless their hospitals are known to differ: joining two patients costs a little
training data, whereas separating one patient leaks it into the test set. The decision is made when rows
are grouped, because it depends on all rows, including those of other tables, runs and stores.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import lru_cache

from msgspec.structs import replace

from jobs.schema.annotation import Annotation

PUBLIC_ID = re.compile(r"(?:IP|IL|HAM|BCN|MSK\d?)_\d{7}", re.I)
"""Matches the patient and lesion IDs of public data sets, which are globally unique."""
ESCAPED_SLASH = "%2F"
"""Replaces a slash in a hospital name, since slashes separate the components of an alias."""

_UNKNOWN_VALUE = (
    r"[\W_]+|-(1|9+)|nil|x{2,}|tbd|n\.?d\.?|anon(ym(ous|i[sz]ed)?)?|unassigned|unspecified|undefined"
    r"|redacted|unbekannt|inconnu|desconocido|no id|not (recorded|given|provided|specified|applicable)"
)
_PLACEHOLDER_ID = re.compile(rf"{_UNKNOWN_VALUE}|9{{5,}}")
_UNKNOWN_SOURCE = re.compile(rf"{_UNKNOWN_VALUE}|other|.*-[0-9a-f]{{8}}", re.S)
_TOKEN = re.compile(r"\d+|[^\W\d_]+")
_INSTITUTION_WORD = re.compile(r"hospital|clinic|klinik(um)?|cent(re|er)|universit(y|at)|\bsite|\b(the|of)\b")
_MIN_NAME_SIMILARITY = 0.8


@dataclass(frozen=True, slots=True)
class _ScopedId:
    source: str | None
    """The hospital, or None if it is unknown."""
    local_id: str
    """The ID within the hospital, without punctuation and leading zeros."""


def resolve_aliases(aliases: Iterable[str]) -> dict[str, str]:
    """Assign one group key to all aliases that may refer to the same patient, or to the same lesion.

    Parameters
    ----------
    aliases : iterable of str
        All patient aliases, or all lesion aliases, of the rows to group. Repetitions are allowed.

    Returns
    -------
    dict of str to str
        The group key of each alias. Placeholders such as -1 are omitted.
    """
    scoped_ids = {alias: scoped_id for alias in set(aliases) if (scoped_id := _parse_alias(alias))}
    qualified_ids = _qualify_lesion_ids({scoped_id.local_id for scoped_id in scoped_ids.values()})
    aliases_by_id: defaultdict[str, list[str]] = defaultdict(list)
    for alias, scoped_id in scoped_ids.items():
        aliases_by_id[qualified_ids.get(scoped_id.local_id, scoped_id.local_id)].append(alias)

    group_keys = {}
    for candidates in aliases_by_id.values():
        if len(candidates) == 1:
            group_keys[candidates[0]] = candidates[0]
            continue
        sources = {alias: scoped_ids[alias].source for alias in candidates}
        for component in _find_components(sources):
            group_keys.update(dict.fromkeys(component, min(component)))
    return group_keys


def get_portable_key(alias: str) -> str | None:
    """Return the key that a saved model hashes for `alias`, or None for a placeholder.

    The key does not depend on the name or the location of the label table.
    """
    scoped_id = _parse_alias(alias)
    return None if scoped_id is None else _format_key(scoped_id.source, scoped_id.local_id)


def list_sources(aliases: Iterable[str]) -> list[str]:
    """Return the sorted hospital names in `aliases`, which a model saves for `get_lookup_keys`."""
    scoped_ids = map(_parse_alias, set(aliases))
    return sorted({scoped_id.source for scoped_id in scoped_ids if scoped_id and scoped_id.source})


def get_lookup_keys(alias: str, saved_sources: Iterable[str]) -> set[str]:
    """Return every key under which a saved model may hold the patient or the lesion of `alias`.

    Parameters
    ----------
    alias : str
        An alias of a row to check for overlap with the model's training set.
    saved_sources : iterable of str
        The result of `list_sources` for the training set.

    Returns
    -------
    set of str
        The portable keys, and the verbatim aliases that earlier models hashed. Empty for a placeholder.
    """
    scoped_id = _parse_alias(alias)
    if scoped_id is None:
        return set()
    sources = [None, *(source for source in saved_sources if may_be_same_source(source, scoped_id.source))]
    verbatim_alias = alias.replace(ESCAPED_SLASH, "/")
    keys = {verbatim_alias, *(_format_key(source, scoped_id.local_id) for source in sources)}
    components = alias.split("/")
    if len(components) == 3:
        # A model that was trained before the patient column was recognized has the lesion alone.
        keys.add(f"{components[0]}/{components[2]}")
    return keys


def drop_placeholder_aliases(annotation: Annotation) -> Annotation:
    """Return a stored annotation without the aliases that were built from placeholders such as -1."""
    return replace(
        annotation,
        patients=tuple(filter(_parse_alias, annotation.patients)),
        lesions=tuple(filter(_parse_alias, annotation.lesions)),
    )


def is_placeholder_id(normalized_id: str) -> bool:
    """Return whether a lowercase patient or lesion ID stands for "unknown"."""
    return bool(_PLACEHOLDER_ID.fullmatch(normalized_id))


@lru_cache(maxsize=1 << 14)
def may_be_same_source(first: str | None, second: str | None) -> bool:
    """Return whether either hospital name is unknown, or may be a misspelling or short form of the other."""
    if first is None or second is None or first == second:
        return True
    first_tokens = _tokenize_source(first)
    second_tokens = _tokenize_source(second)
    if set(first_tokens) <= set(second_tokens) or set(second_tokens) <= set(first_tokens):
        return True
    # "Site 1" and "Site 2", or "Derm A" and "Derm B", differ by one character and are not misspellings.
    first_codes = {token for token in first_tokens if token.isdecimal() or len(token) == 1}
    second_codes = {token for token in second_tokens if token.isdecimal() or len(token) == 1}
    if first_codes and second_codes and first_codes != second_codes:
        return False
    first_name = "".join(first_tokens)
    second_name = "".join(second_tokens)
    if _is_abbreviation(first_name, second) or _is_abbreviation(second_name, first):
        return True
    return _is_misspelling(first_name, second_name)


def _parse_alias(alias: str) -> _ScopedId | None:
    """Split an alias into its hospital and its ID, or return None for a placeholder."""
    scope, *components = alias.split("/")
    if not components:
        return _ScopedId(None, alias)
    if is_placeholder_id(components[-1]):
        return None
    # The alias of ID 0 has an empty component.
    local_id = "/".join(_normalize_id(part or "0") for part in components if not is_placeholder_id(part))
    if PUBLIC_ID.fullmatch(scope):
        return _ScopedId(None, f"{scope}/{local_id}")
    return _ScopedId(None if _UNKNOWN_SOURCE.fullmatch(scope) else scope, local_id)


def _normalize_id(text: str) -> str:
    """Map `p01`, `p 1` and `p.001` to one ID."""
    return " ".join(token.lstrip("0") or "0" for token in _TOKEN.findall(text))


def _format_key(source: str | None, local_id: str) -> str:
    return local_id if source is None and PUBLIC_ID.fullmatch(local_id) else f"{source or ''}|{local_id}"


def _qualify_lesion_ids(local_ids: set[str]) -> dict[str, str]:
    """Map each bare lesion ID that only one patient has to `<patient>/<lesion>`.

    This joins a row whose patient cell is empty to the other rows of its lesion.
    """
    candidates: defaultdict[str, list[str]] = defaultdict(list)
    for local_id in local_ids:
        if "/" in local_id:
            candidates[local_id.rpartition("/")[2]].append(local_id)
    return {lesion_id: matches[0] for lesion_id, matches in candidates.items() if len(matches) == 1}


def _find_components(sources: dict[str, str | None]) -> list[list[str]]:
    """Partition the aliases of one ID, given with their hospitals, into connected components."""
    components: list[list[str]] = []
    for alias, source in sources.items():
        merged = [alias]
        unrelated = []
        for component in components:
            if any(may_be_same_source(source, sources[member]) for member in component):
                merged += component
            else:
                unrelated.append(component)
        components = [*unrelated, merged]
    return components


def _tokenize_source(source: str) -> list[str]:
    """Return the distinctive words and numbers of a hospital name, without accents."""
    decomposed = unicodedata.normalize("NFKD", source.replace(ESCAPED_SLASH, " "))
    text = re.sub("[\u0300-\u036f'\u2019]", "", decomposed)
    return _normalize_id(_INSTITUTION_WORD.sub(" ", text)).split()


def _is_abbreviation(short_name: str, source: str) -> bool:
    """Return whether `short_name` is a prefix of the hospital name, or its initials."""
    initials = "".join(word[0] for word in _TOKEN.findall(source) if word not in ("the", "of"))
    return short_name == initials or "".join(_tokenize_source(source)).startswith(short_name)


def _is_misspelling(first: str, second: str) -> bool:
    if len(first) == len(second):
        substitution_count = sum(left != right for left, right in zip(first, second, strict=True))
        if substitution_count == 1 or sorted(first) == sorted(second):
            return True
    # The ratio depends on the order of the arguments, and the result must not.
    return SequenceMatcher(None, min(first, second), max(first, second)).ratio() >= _MIN_NAME_SIMILARITY
