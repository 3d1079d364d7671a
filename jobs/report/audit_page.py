"""audit.html. Each list shows only its first entries, so the page's size does not grow with the store."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from jobs.inspection.findings import is_strong_shortcut
from jobs.inspection.flags import FLAGS
from jobs.inspection.sections import Sections
from jobs.report.templating import render_template
from jobs.schema.results.audit import AuditResult

MAX_GROUP_COUNT = 12
"""Per list of groups or pairs."""
MAX_IMAGES_PER_GROUP = 6
MAX_FLAGGED_IMAGE_COUNT = 12
"""Per flag."""
MAX_SUSPECTED_LABEL_COUNT = 24
MAX_TABLE_ROW_COUNT = 50


class ThumbnailKey(NamedTuple):
    image_id: str
    has_outline: bool = False
    is_in_test_store: bool = False


@dataclass(frozen=True)
class Card:
    """One image and the lines of its caption."""

    key: ThumbnailKey
    caption: list[str]


@dataclass(frozen=True)
class CardGroup:
    """Images that are shown side by side, and the number of further ones that are not shown."""

    cards: list[Card]
    omitted_count: int = 0


@dataclass(frozen=True)
class Gallery:
    """The first of `total_count` groups."""

    groups: list[CardGroup]
    total_count: int


def select_galleries(sections: Sections) -> dict[str, Gallery]:
    """Select the images to show, by the name under which the template looks up each list."""
    galleries = {}
    for kind, members in sections.groups.groupby("kind"):
        galleries[f"duplicates.{kind}"] = _select_groups(members)
    for conflict, members in sections.conflicts.dropna(subset="group").groupby("conflict"):
        # Each label comes first once, so that a truncated group still shows the conflict.
        repetitions = members.groupby(["group", "label", "diagnosis"], dropna=False).cumcount()
        galleries[f"conflicts.{conflict}"] = _select_groups(members.iloc[repetitions.argsort(kind="stable")])
    for boundary, pairs in sections.overlap.groupby("boundary"):
        groups = [_build_pair(pair) for pair in pairs.head(MAX_GROUP_COUNT).itertuples()]
        galleries[f"overlap.{boundary}"] = Gallery(groups, len(pairs))
    for flag, flagged in sections.doubtful.groupby("flag"):
        cards = [
            Card(ThumbnailKey(row.id, row.subject == "mask"), [f"{row.measurement} {row.value:.3g}"])
            for row in flagged.head(MAX_FLAGGED_IMAGE_COUNT).itertuples()
        ]
        galleries[f"doubtful.{flag}"] = Gallery([CardGroup([card]) for card in cards], len(flagged))
    suspected = sections.labels[sections.labels["suspected"].astype(bool)]
    if len(suspected):
        cards = [
            Card(
                ThumbnailKey(row.id),
                [f"labelled {row.label} ({row.label_probability:.1%})", f"resembles {row.alternative}"],
            )
            for row in suspected.head(MAX_SUSPECTED_LABEL_COUNT).itertuples()
        ]
        galleries["label_errors"] = Gallery([CardGroup([card]) for card in cards], len(suspected))
    return galleries


def iter_thumbnail_keys(galleries: Mapping[str, Gallery]) -> Iterator[ThumbnailKey]:
    """Yield the key of every card."""
    for gallery in galleries.values():
        for group in gallery.groups:
            yield from (card.key for card in group.cards)


def render_audit(
    result: AuditResult,
    sections: Sections,
    galleries: Mapping[str, Gallery],
    thumbnails: Mapping[ThumbnailKey, bytes],
) -> str:
    """Render the page. All user-supplied text is escaped and truncated."""
    table_conflicts = sections.conflicts[sections.conflicts["conflict"] == "tables"]
    return render_template(
        "audit.html",
        **result,
        galleries=galleries,
        thumbnails=thumbnails,
        flags=FLAGS,
        table_conflicts=table_conflicts.head(MAX_TABLE_ROW_COUNT).to_dict("records"),
        max_row_count=MAX_TABLE_ROW_COUNT,
        is_strong_shortcut=is_strong_shortcut,
    )


def _select_groups(members: pd.DataFrame) -> Gallery:
    group_numbers = members["group"].drop_duplicates().sort_values()
    shown = members[members["group"].isin(group_numbers.head(MAX_GROUP_COUNT))]
    groups = []
    for _, rows in shown.groupby("group"):
        cards = [
            Card(ThumbnailKey(row.id), [_format_label(row.label, row.diagnosis), row.relation])
            for row in rows.head(MAX_IMAGES_PER_GROUP).itertuples()
        ]
        groups.append(CardGroup(cards, len(rows) - len(cards)))
    return Gallery(groups, len(group_numbers))


def _build_pair(pair: Any) -> CardGroup:
    test_key = ThumbnailKey(pair.test_id, is_in_test_store=pair.boundary == "test_store")
    cards = [
        Card(ThumbnailKey(pair.training_id), [f"training: {_format_label(pair.training_label)}"]),
        Card(test_key, [f"test: {_format_label(pair.test_label)}", pair.relation]),
    ]
    return CardGroup(cards)


def _format_label(*names: Any) -> str:
    return ", ".join(dict.fromkeys(filter(pd.notna, names))) or "unlabelled"
