"""A table that is being copied removes no label, while an edit does."""

import pytest

from jobs.errors import UserError
from jobs.pipeline.ingest.annotations import resolve_annotation
from jobs.pipeline.ingest.scan import list_scan_input, scan_sources
from jobs.pipeline.options import PipelineOptions
from jobs.settings.loading import load_settings
from jobs.store.commit_log import Store
from tests.support import get_image_id

IDS = [get_image_id(index) for index in range(3)]
TABLE = f"""image_id,patient_id,diagnosis
{IDS[0]},P10,melanoma
{IDS[1]},P11,melanocytic nevus
{IDS[2]},P12,nevus
"""


@pytest.fixture
def resolve_table(run_extract, lesions, store):
    """A function from the text of `labels.csv` to the annotations that a run would store."""
    labels = lesions / "labels.csv"
    labels.write_text(TABLE)
    (lesions / "metadata.csv").write_text("image_id,age\n" + "".join(f"{image_id},40\n" for image_id in IDS))
    run_extract(lesions)
    state = Store(store).state
    settings = load_settings()

    def resolve(text):
        labels.write_text(text)
        scan = scan_sources(list_scan_input(PipelineOptions("ingest", store), state, settings), state)
        return [resolve_annotation(image_id, state.images[image_id], scan) for image_id in IDS]

    return resolve


def test_table_truncated_at_any_byte_changes_no_label_or_patient(resolve_table):
    expected = [(annotation.melanoma, annotation.patients) for annotation in resolve_table(TABLE)]
    assert [melanoma for melanoma, _ in expected] == [True, False, False]
    completed_count = 0
    for length in range(len(TABLE)):
        try:
            annotations = resolve_table(TABLE[:length])
        except UserError:  # An unrecognized label stops the run before it changes anything.
            continue
        completed_count += 1
        assert [(annotation.melanoma, annotation.patients) for annotation in annotations] == expected, length
    assert completed_count > len(TABLE) / 2


def test_edited_label_cell_changes_label(resolve_table):
    for cell in ("", "unknown"):
        assert resolve_table(TABLE.replace(",melanoma", f",{cell}"))[0].melanoma is None
    assert resolve_table(TABLE.replace(",nevus\n", ",melanoma"))[2].melanoma is True
